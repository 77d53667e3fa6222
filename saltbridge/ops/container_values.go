package ops

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"saltbridge/saltbridge/config"
	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/scalar"
)

// wordArg is text that people may write as a bare number, such as a user.
type wordArg string

func (*wordArg) ArgType() string { return "text or integer" }

func (w *wordArg) DecodeArg(value any) error {
	if number, ok := value.(int64); ok {
		value = strconv.FormatInt(number, 10)
	}
	var text string
	err := op.DecodeValue(value, &text)
	*w = wordArg(strings.TrimSpace(text))
	return err
}

// pairsArg is a map, or a list of maps and KEY[=value].
type pairsArg map[string]string

func (*pairsArg) ArgType() string { return "map, or list of KEY[=value]" }

func (p *pairsArg) DecodeArg(value any) (err error) {
	value = linesAsList(value)
	if err = op.CheckSingle(value); err == nil {
		*p, err = decodePairs(value, "=")
	}
	return err
}

// tmpfsArg is a pairsArg whose values are options, which commas separate.
type tmpfsArg map[string]string

func (*tmpfsArg) ArgType() string { return "map, or list of PATH[=options]" }

func (t *tmpfsArg) DecodeArg(value any) error {
	value = linesAsList(value)
	if text, ok := value.(string); ok && !strings.Contains(strings.ReplaceAll(text, " ", ""), ",/") {
		value = []any{text}
	}
	return (*pairsArg)(t).DecodeArg(value)
}

func decodePairs(value any, separator string) (map[string]string, error) {
	pairs := map[string]string{}
	for _, item := range listOf(value) {
		entries, isMap := item.(map[string]any)
		if !isMap {
			var text string
			if err := op.DecodeValue(item, &text); err != nil {
				return nil, err
			}
			key, content, _ := strings.Cut(text, separator)
			entries = map[string]any{key: content}
		}
		for key, content := range entries {
			var word wordArg
			if key = strings.TrimSpace(key); content != nil {
				if err := word.DecodeArg(content); err != nil {
					return nil, fmt.Errorf("%s: %w", key, err)
				}
			}
			if earlier, given := pairs[key]; key == "" || given && earlier != string(word) {
				return nil, fmt.Errorf("the key %q is empty, or is given twice", key)
			}
			pairs[key] = string(word)
		}
	}
	return pairs, nil
}

// linesAsList reads text of several lines as a file with an entry on each.
func linesAsList(value any) any {
	text, _ := value.(string)
	if !strings.Contains(scalar.Trim(text), "\n") {
		return value
	}
	var items []any
	for line := range strings.Lines(text) {
		if line = scalar.Trim(line); line != "" && line[0] != '#' {
			items = append(items, line)
		}
	}
	return items
}

// listOf takes a single value as a list of one.
func listOf(value any) []any {
	if items, ok := value.([]any); ok {
		return items
	}
	return []any{value}
}

// hostsArg holds NAME:ADDRESS.
type hostsArg []string

func (*hostsArg) ArgType() string { return "map, or list of NAME:ADDRESS" }

func (h *hostsArg) DecodeArg(value any) error {
	for _, item := range listOf(value) {
		hosts, err := decodePairs(item, ":")
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(hosts)) {
			if _, err := netip.ParseAddr(hosts[name]); err != nil || strings.ContainsAny(name, ": \t\r\n#") {
				return fmt.Errorf("want a name and an IP address, got %q and %q", name, hosts[name])
			}
			*h = append(*h, name+":"+hosts[name])
		}
	}
	return nil
}

// swapArg is a size, or -1 for no limit.
type swapArg config.Size

func (*swapArg) ArgType() string { return "size, or -1" }

func (s *swapArg) DecodeArg(value any) error {
	if strings.TrimSpace(fmt.Sprint(value)) == "-1" {
		*s = -1
		return nil
	}
	return (*config.Size)(s).DecodeArg(value)
}

type deviceArg struct{ container.Device }

func (*deviceArg) ArgType() string { return "src[:dest][:rwm]" }

func (d *deviceArg) DecodeArg(value any) error {
	var text wordArg
	err := text.DecodeArg(value)
	if err == nil {
		d.Device, err = container.ParseDevice(string(text))
	}
	return err
}
