package arg

import (
	"errors"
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

// Word is text that people may write as a bare number, such as a user.
type Word string

func (*Word) ArgType() string { return "text or integer" }

func (w *Word) DecodeArg(value any) error {
	if number, ok := value.(int64); ok {
		value = strconv.FormatInt(number, 10)
	}
	var text string
	err := op.DecodeValue(value, &text)
	*w = Word(strings.TrimSpace(text))
	return err
}

// Pairs is a map, or a list of maps and KEY[=value].
type Pairs map[string]string

func (*Pairs) ArgType() string { return "map, or list of KEY[=value]" }

func (p *Pairs) DecodeArg(value any) (err error) {
	value = linesAsList(value)
	if err = op.CheckSingle(value); err == nil {
		*p, err = DecodePairs(value, "=")
	}
	return err
}

// Tmpfs is a pairsArg whose values are options, which commas separate.
type Tmpfs map[string]string

func (*Tmpfs) ArgType() string { return "map, or list of PATH[=options]" }

func (t *Tmpfs) DecodeArg(value any) error {
	value = linesAsList(value)
	if text, ok := value.(string); ok && !strings.Contains(strings.ReplaceAll(text, " ", ""), ",/") {
		value = []any{text}
	}
	return (*Pairs)(t).DecodeArg(value)
}

func DecodePairs(value any, separator string) (map[string]string, error) {
	pairs := map[string]string{}
	for _, item := range ListOf(value) {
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
			var word Word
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

// ListOf takes a single value as a list of one.
func ListOf(value any) []any {
	if items, ok := value.([]any); ok {
		return items
	}
	return []any{value}
}

// Hosts holds NAME:ADDRESS.
type Hosts []string

func (*Hosts) ArgType() string { return "map, or list of NAME:ADDRESS" }

func (r *Hosts) DecodeArg(value any) error {
	for _, item := range ListOf(value) {
		hosts, err := DecodePairs(item, ":")
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(hosts)) {
			if _, err := netip.ParseAddr(hosts[name]); err != nil || strings.ContainsAny(name, ": \t\r\n#") {
				return fmt.Errorf("want a name and an IP address, got %q and %q", name, hosts[name])
			}
			*r = append(*r, name+":"+hosts[name])
		}
	}
	return nil
}

// Swap is a size, or -1 for no limit.
type Swap config.Size

func (*Swap) ArgType() string { return "size, or -1" }

func (s *Swap) DecodeArg(value any) error {
	if strings.TrimSpace(fmt.Sprint(value)) == "-1" {
		*s = -1
		return nil
	}
	return (*config.Size)(s).DecodeArg(value)
}

type Device struct{ container.Device }

func (*Device) ArgType() string { return "src[:dest][:rwm]" }

func (d *Device) DecodeArg(value any) error {
	var text Word
	err := text.DecodeArg(value)
	if err == nil {
		d.Device, err = container.ParseDevice(string(text))
	}
	return err
}

// DecodeText reads text by the rules for an ordinary argument.
func DecodeText(value any) (string, error) {
	var text string
	if err := op.DecodeValue(value, &text); err != nil {
		return "", err
	}
	if text = scalar.Trim(text); text == "" {
		return "", errors.New("must not be empty")
	}
	return text, nil
}

// Variables are a template's. Salt uses them, and takes no text in their place.
type Variables map[string]any

func (*Variables) ArgType() string { return "map" }

func (v *Variables) DecodeArg(value any) error {
	var isMap bool
	if *v, isMap = value.(map[string]any); !isMap {
		return errors.New("want a map")
	}
	return nil
}
