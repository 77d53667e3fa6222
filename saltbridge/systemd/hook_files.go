package systemd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/durable"
)

var (
	// ErrForeign says that a hook's name is that of a unit that is not ours.
	ErrForeign = errors.New("it was not installed by saltbridge")
	// ErrBadHook says that a hook cannot be made into a sound unit.
	ErrBadHook = errors.New("the hook is faulty")
)

const unitDir = "/etc/systemd/system"

// Hooks installs and removes hooks.
type Hooks struct {
	Manager *Manager
	Ledger  Ledger
	// PrivateDir holds what only root may read.
	PrivateDir string
}

// InputPath is where a hook's Input is kept.
func (hs Hooks) InputPath(unit string) string { return filepath.Join(hs.PrivateDir, unit+".input") }

func (hs Hooks) environmentPath(unit string) string { return filepath.Join(hs.PrivateDir, unit+".env") }

// paths ends with the unit file, which refers to the others.
func (hs Hooks) paths(unit string) []string {
	return []string{hs.environmentPath(unit), hs.InputPath(unit), filepath.Join(unitDir, unit)}
}

// hookFile is a file as it should be; without text, it should not exist.
type hookFile struct {
	path, text string
	mode       fs.FileMode
}

// change is "created", "updated", "removed" or empty.
func (f hookFile) change() (string, error) {
	info, err := os.Lstat(f.path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && f.text == "":
		return "", nil
	case errors.Is(err, fs.ErrNotExist):
		return "created", nil
	case err != nil:
		return "", err
	case f.text == "":
		return "removed", nil
	case info.Mode() != f.mode:
		return "updated", nil
	}
	text, err := os.ReadFile(f.path)
	if err != nil || string(text) == f.text {
		return "", err
	}
	return "updated", nil
}

func (f hookFile) write() error {
	if f.text == "" {
		return removeDurably(f.path)
	}
	if err := durable.WriteFile(f.path, []byte(f.text), f.mode); err != nil {
		return fmt.Errorf("cannot write %s: %w", f.path, err)
	}
	return nil
}

// checkOurs refuses to touch the file of another unit, or to hide it.
func (hs Hooks) checkOurs(s Status) error {
	path := filepath.Join(unitDir, s.Unit)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) && (s.File == "" || s.File == path) {
		return nil
	}
	if err == nil && strings.HasPrefix(hookMark, string(text)) && hs.wasInstalled(s.Unit) {
		// It was cut short within its mark.
		return nil
	}
	var format int
	if _, err := fmt.Sscanf(string(text), hookMark+"%d", &format); err != nil {
		return fmt.Errorf("cannot change %s: %w", s.Unit, ErrForeign)
	}
	if format > hookFormat {
		return fmt.Errorf("cannot change %s, of format %d: %w", path, format, durable.ErrNewerFormat)
	}
	return nil
}

// wasInstalled reports whether the unit has a hook's record, and a plain file:
// the link that masks a unit reads as empty too.
func (hs Hooks) wasInstalled(unit string) bool {
	info, err := os.Lstat(filepath.Join(unitDir, unit))
	record := &Inspection{path: hs.Ledger.path(unit)}
	if err != nil || !info.Mode().IsRegular() || record.load() != nil {
		return false
	}
	started := cmp.Or(record.stored.Next, &record.stored.inputs)
	_, isHook := started.Files[hs.InputPath(unit)]
	return isHook
}

// links lists what starts or requires the unit, as in "docker.service.requires".
func links(unit string) (dirs []string, err error) {
	entries, err := os.ReadDir(unitDir)
	for _, entry := range entries {
		if ext := filepath.Ext(entry.Name()); ext == ".wants" || ext == ".requires" {
			if _, err := os.Lstat(filepath.Join(unitDir, entry.Name(), unit)); err == nil {
				dirs = append(dirs, entry.Name())
			}
		}
	}
	return dirs, err
}

func wantedLinks(text string) (dirs []string) {
	settings := parseSettings(text)
	for key, ext := range map[string]string{"Install.WantedBy": ".wants", "Install.RequiredBy": ".requires"} {
		for _, unit := range settings[key] {
			dirs = append(dirs, unit+ext)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(dirs)))
}

// relink makes the new links before it removes the old, so that a crash leaves
// no runtime without the hook that it requires.
func relink(unit string, wanted []string) error {
	present, err := links(unit)
	for _, dir := range wanted {
		if err == nil && !slices.Contains(present, dir) {
			dir = filepath.Join(unitDir, dir)
			err = errors.Join(os.MkdirAll(dir, 0o755), os.Symlink(filepath.Join(unitDir, unit), filepath.Join(dir, unit)), durable.Sync(dir), durable.Sync(unitDir))
		}
	}
	for _, dir := range present {
		if err == nil && !slices.Contains(wanted, dir) {
			err = removeDurably(filepath.Join(unitDir, dir, unit))
		}
	}
	if err != nil {
		return fmt.Errorf("cannot change the links to %s: %w", unit, err)
	}
	return nil
}
