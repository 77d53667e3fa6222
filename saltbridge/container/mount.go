package container

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"saltbridge/saltbridge/scalar"
)

// Mount makes a path of the host, or a named volume, visible in a container.
type Mount struct {
	// Source is an absolute path, or a volume's name.
	Source   string `json:"source,omitempty"`
	Target   string `json:"target,omitempty"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// Label is "z" or "Z" to relabel the source for SELinux, or "O" for the
	// overlay that AWX's lists may ask for.
	Label string `json:"label,omitempty"`
	// Propagation is empty, or a kernel mode such as "rslave".
	Propagation string `json:"propagation,omitempty"`
	// NoCopy keeps an empty volume from being filled with the image's files.
	NoCopy bool `json:"nocopy,omitempty"`
}

// IsVolume reports whether the source is a named volume.
func (m Mount) IsVolume() bool { return !path.IsAbs(m.Source) }

// SourceName names the source for a user.
func (m Mount) SourceName() string {
	if m.IsVolume() {
		return "volume " + m.Source
	}
	return m.Source
}

// volumeName is Docker's rule.
var volumeName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]+$`)

var propagations = []string{"private", "rprivate", "shared", "rshared", "slave", "rslave"}

// ParseMount reads src[:dest[:options]], where options are joined by commas.
func ParseMount(text string) (Mount, error) { return parse(text, false) }

// ParseBind is ParseMount, where src may also be a volume's name.
func ParseBind(text string) (Mount, error) { return parse(text, true) }

func parse(text string, volumes bool) (Mount, error) {
	mount, err := parseParts(text, volumes)
	if err != nil {
		return Mount{}, fmt.Errorf("cannot read %q as src[:dest[:options]]: %w", text, err)
	}
	return mount, nil
}

func parseParts(text string, volumes bool) (Mount, error) {
	parts := strings.Split(scalar.Text(text), ":")
	if len(parts) > 3 {
		return Mount{}, errors.New("it has more than two colons")
	}
	if len(parts) == 1 {
		parts = append(parts, parts[0])
	}
	var mount Mount
	var err error
	if name := strings.TrimSpace(parts[0]); volumes && volumeName.MatchString(name) {
		mount.Source = name
	} else if mount.Source, err = mountPath("src", parts[0]); err != nil {
		return mount, err
	}
	if mount.Target, err = mountPath("dest", parts[1]); err != nil {
		return mount, err
	}
	if mount.Target == "/" {
		return mount, errors.New("dest cannot be /")
	}
	if len(parts) == 3 {
		err = mount.setOptions(parts[2])
	}
	return mount, err
}

func mountPath(role, text string) (string, error) {
	text = strings.TrimSpace(text)
	cleaned := path.Clean(text)
	switch {
	case !path.IsAbs(text):
		return "", fmt.Errorf("%s must be an absolute path, not %q", role, text)
	case strings.ContainsAny(text, "\x00\n"):
		return "", fmt.Errorf("%s holds a NUL byte or a line break", role)
	case cleaned != strings.TrimSpace(cleaned):
		return "", fmt.Errorf("%s ends in a space", role)
	}
	return cleaned, nil
}

func (m *Mount) setOptions(text string) error {
	var access string
	for option := range strings.SplitSeq(text, ",") {
		var choice *string
		switch option = strings.TrimSpace(option); {
		case option == "ro", option == "rw":
			choice = &access
		case option == "z", option == "Z", option == "O":
			choice = &m.Label
		case slices.Contains(propagations, option):
			choice = &m.Propagation
		case option == "nocopy" && m.IsVolume():
			m.NoCopy = true
			continue
		case option == "consistent", option == "cached", option == "delegated":
			// Docker takes these, and ignores them on Linux.
			continue
		default:
			return fmt.Errorf("the option %q is not one of ro, rw, z, Z, O, nocopy (for a volume), %s", option, strings.Join(propagations, ", "))
		}
		if *choice != "" && *choice != option {
			return fmt.Errorf("the options %s and %s exclude each other", *choice, option)
		}
		*choice = option
	}
	m.ReadOnly = access == "ro"
	return nil
}

// String writes the mount so that ParseBind, and Docker, read it back.
func (m Mount) String() string {
	options := []string{"rw", m.Label, m.Propagation}
	if m.ReadOnly {
		options[0] = "ro"
	}
	if m.NoCopy {
		options = append(options, "nocopy")
	}
	options = slices.DeleteFunc(options, func(option string) bool { return option == "" })
	return m.Source + ":" + m.Target + ":" + strings.Join(options, ",")
}
