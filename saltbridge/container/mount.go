package container

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// Mount makes a path of the host visible in a container.
type Mount struct {
	Source   string `json:"source,omitempty"`
	Target   string `json:"target,omitempty"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// Label is "z" or "Z" to relabel the source for SELinux, or "O" for the
	// overlay that AWX's lists may ask for.
	Label string `json:"label,omitempty"`
	// Propagation is empty, or a kernel mode such as "rslave".
	Propagation string `json:"propagation,omitempty"`
}

var propagations = []string{"private", "rprivate", "shared", "rshared", "slave", "rslave"}

// ParseMount reads src[:dest[:options]], where options are joined by commas.
func ParseMount(text string) (Mount, error) {
	mount, err := parseMount(text)
	if err != nil {
		return Mount{}, fmt.Errorf("cannot read %q as src[:dest[:options]]: %w", text, err)
	}
	return mount, nil
}

func parseMount(text string) (Mount, error) {
	parts := strings.Split(strings.TrimPrefix(text, "\ufeff"), ":")
	if len(parts) > 3 {
		return Mount{}, errors.New("it has more than two colons")
	}
	if len(parts) == 1 {
		parts = append(parts, parts[0])
	}
	var mount Mount
	var err error
	if mount.Source, err = mountPath("src", parts[0]); err != nil {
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
		default:
			return fmt.Errorf("the option %q is not one of ro, rw, z, Z, O, %s", option, strings.Join(propagations, ", "))
		}
		if *choice != "" && *choice != option {
			return fmt.Errorf("the options %s and %s exclude each other", *choice, option)
		}
		*choice = option
	}
	m.ReadOnly = access == "ro"
	return nil
}

// String writes the mount so that ParseMount, and Docker, read it back.
func (m Mount) String() string {
	options := []string{"rw", m.Label, m.Propagation}
	if m.ReadOnly {
		options[0] = "ro"
	}
	options = slices.DeleteFunc(options, func(option string) bool { return option == "" })
	return m.Source + ":" + m.Target + ":" + strings.Join(options, ",")
}
