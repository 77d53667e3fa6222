package hook

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/service"
	"saltbridge/saltbridge/systemd"
)

var (
	// ErrForeign says that a hook's name is that of a unit that is not ours.
	ErrForeign = errors.New("it was not installed by saltbridge")
	// ErrFaulty says that a hook cannot be made into a sound unit.
	ErrFaulty = errors.New("the hook is faulty")
)

const unitDir = "/etc/systemd/system"

// Installer installs and removes hooks.
type Installer struct {
	Manager *systemd.Manager
	Ledger  service.Ledger
	// PrivateDir holds what only root may read.
	PrivateDir string
}

// InputPath is where a hook's Input is kept.
func (inst Installer) InputPath(unit string) string {
	return filepath.Join(inst.PrivateDir, unit+".input")
}

func (inst Installer) environmentPath(unit string) string {
	return filepath.Join(inst.PrivateDir, unit+".env")
}

// paths ends with the unit file, which refers to the others.
func (inst Installer) paths(unit string) []string {
	return []string{inst.environmentPath(unit), inst.InputPath(unit), filepath.Join(unitDir, unit)}
}

// file is a file as it should be; without text, it should not exist.
type file struct {
	path, text string
	mode       fs.FileMode
}

// change is "created", "updated", "removed" or empty.
func (f file) change() (string, error) {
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

func (f file) write() error {
	if f.text == "" {
		return durable.Remove(f.path)
	}
	if err := durable.WriteFile(f.path, []byte(f.text), f.mode); err != nil {
		return fmt.Errorf("cannot write %s: %w", f.path, err)
	}
	return nil
}

// checkOurs refuses to touch the file of another unit, or to hide it.
func (inst Installer) checkOurs(s systemd.Status) error {
	path := filepath.Join(unitDir, s.Unit)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) && (s.File == "" || s.File == path) {
		return nil
	}
	if err == nil && strings.HasPrefix(mark, string(text)) && inst.wasInstalled(s.Unit) {
		// It was cut short within its mark.
		return nil
	}
	var found int
	if _, err := fmt.Sscanf(string(text), mark+"%d", &found); err != nil {
		return fmt.Errorf("cannot change %s: %w; choose another name, or give force=true", s.Unit, ErrForeign)
	}
	return durable.CheckFormat(path, found, format)
}

// wasInstalled reports whether the unit has a hook's record, and a plain file:
// the link that masks a unit reads as empty too.
func (inst Installer) wasInstalled(unit string) bool {
	info, err := os.Lstat(filepath.Join(unitDir, unit))
	return err == nil && info.Mode().IsRegular() && inst.Ledger.Lists(unit, inst.InputPath(unit))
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

// relink makes the new links before it removes the old, so that a crash leaves
// no runtime without the hook that it requires.
func relink(unit string, wanted []string) error {
	present, err := links(unit)
	for _, dir := range wanted {
		if err == nil && !slices.Contains(present, dir) {
			dir = filepath.Join(unitDir, dir)
			err = errors.Join(
				os.MkdirAll(dir, 0o755),
				os.Symlink(filepath.Join(unitDir, unit), filepath.Join(dir, unit)),
				durable.Sync(dir),
				durable.Sync(unitDir),
			)
		}
	}
	for _, dir := range present {
		if err == nil && !slices.Contains(wanted, dir) {
			err = durable.Remove(filepath.Join(unitDir, dir, unit))
		}
	}
	if err != nil {
		return fmt.Errorf("cannot change the links to %s: %w", unit, err)
	}
	return nil
}
