package systemd

import (
	"slices"
	"strings"
)

// ParseSettings maps "Section.Key" to the words of its values; an empty value
// clears earlier ones. Faults are left to systemd's own check. (go-systemd's
// parser refuses lines of over 2 KiB, which a command can be.)
func ParseSettings(text string) map[string][]string {
	settings := map[string][]string{}
	var section, continued string
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";") {
			continue
		}
		line, continued = continued+line, ""
		key, value, isSetting := strings.Cut(line, "=")
		switch backslashes := len(line) - len(strings.TrimRight(line, `\`)); {
		case backslashes%2 == 1:
			continued = line[:len(line)-1] + " "
		case strings.HasPrefix(line, "["):
			section = strings.Trim(line, "[]")
		case isSetting && strings.TrimSpace(value) == "":
			delete(settings, section+"."+strings.TrimSpace(key))
		case isSetting:
			key = section + "." + strings.TrimSpace(key)
			settings[key] = append(settings[key], strings.Fields(value)...)
		}
	}
	return settings
}

// WantedLinks lists the folders in which enabling a unit with this text makes a link.
func WantedLinks(text string) (dirs []string) {
	settings := ParseSettings(text)
	for key, ext := range map[string]string{"Install.WantedBy": ".wants", "Install.RequiredBy": ".requires"} {
		for _, unit := range settings[key] {
			dirs = append(dirs, unit+ext)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(dirs)))
}
