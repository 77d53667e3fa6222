package systemd

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Reload makes systemd read all unit files again.
func (m *Manager) Reload(ctx context.Context) error {
	if err := m.call(ctx, "Reload").Err; err != nil {
		return fmt.Errorf("cannot reload the unit files: %w", err)
	}
	return nil
}

// NeedsReload reports whether the unit's files are not those that systemd read.
// systemd itself misses some that have appeared: a unit file in /etc that takes
// the place of a package's, and the first drop-in of a folder.
func (m *Manager) NeedsReload(ctx context.Context, s Status) (bool, error) {
	if s.Outdated {
		return true, nil
	}
	var dirs []string
	answer := m.callObject(ctx, managerPath, "org.freedesktop.DBus.Properties.Get", managerInterface, "UnitPath")
	if err := answer.Store(&dirs); err != nil {
		return false, fmt.Errorf("cannot tell where systemd looks for %s: %w", s.Unit, err)
	}
	return s.hasUnreadFile(dirs) || s.LoadState == "loaded" && s.hasUnreadDropIn(dirs), nil
}

// fileNames are the unit's own, and its template's.
func (s Status) fileNames() []string {
	if prefix, _, isInstance := strings.Cut(s.Unit, "@"); isInstance {
		return []string{s.Unit, prefix + "@" + filepath.Ext(s.Unit)}
	}
	return []string{s.Unit}
}

func (s Status) hasUnreadFile(dirs []string) bool {
	for _, name := range s.fileNames() {
		for _, dir := range dirs {
			if info, err := os.Stat(filepath.Join(dir, name)); err == nil {
				return !isFile(s.File, info)
			}
		}
	}
	return false
}

// hasUnreadDropIn looks only at the first drop-in of each name, which hides the rest.
func (s Status) hasUnreadDropIn(dirs []string) bool {
	seen := map[string]bool{}
	for _, dir := range dirs {
		for _, unit := range s.fileNames() {
			folder := filepath.Join(dir, unit+".d")
			entries, _ := os.ReadDir(folder)
			for _, entry := range entries {
				name := entry.Name()
				if !seen[name] && filepath.Ext(name) == ".conf" && name[0] != '.' && !s.accountsFor(filepath.Join(folder, name)) {
					return true
				}
				seen[name] = true
			}
		}
	}
	return false
}

// accountsFor reports whether systemd read the drop-in, or had a reason not to:
// one of that name for an alias or a whole family of units may outrank it.
func (s Status) accountsFor(dropIn string) bool {
	info, err := os.Stat(dropIn)
	if err != nil || !info.Mode().IsRegular() {
		return true
	}
	folderOf := func(path string) string { return filepath.Base(filepath.Dir(path)) }
	return slices.ContainsFunc(s.DropIns, func(read string) bool {
		return isFile(read, info) || filepath.Base(read) == filepath.Base(dropIn) && folderOf(read) != folderOf(dropIn)
	})
}

func isFile(path string, file os.FileInfo) bool {
	info, err := os.Stat(path)
	return err == nil && os.SameFile(info, file)
}

// LinksDiffer reports whether SetEnabled has work to do. It has none for a unit
// without a file or without an [Install] section.
func (m *Manager) LinksDiffer(ctx context.Context, s Status, enabled bool) (bool, error) {
	// Unlike the unit's property, this is read afresh from the disk.
	var state string
	err := m.call(ctx, "GetUnitFileState", s.Unit).Store(&state)
	switch name := errorName(err); {
	case name == busError+"FileNotFound", name == busName+".NoSuchUnit":
		return false, nil
	case err != nil:
		return false, fmt.Errorf("cannot tell whether %s is enabled: %w", s.Unit, err)
	case !enabled:
		return state == "enabled", nil
	case strings.HasPrefix(state, "linked"):
		text, err := os.ReadFile(s.File)
		return err == nil && len(WantedLinks(string(text))) > 0, nil
	}
	return slices.Contains([]string{"disabled", "enabled-runtime"}, state), nil
}

// SetEnabled makes or removes the links that start a unit at boot, and reloads.
func (m *Manager) SetEnabled(ctx context.Context, s Status, enabled bool) error {
	verb, method, args := "disable", "DisableUnitFiles", []any{[]string{s.Unit}, false}
	if enabled {
		verb, method, args = "enable", "EnableUnitFiles", append(args, false)
	}
	if err := m.call(ctx, method, args...).Err; err != nil {
		return fmt.Errorf("cannot %s %s: %w", verb, s.Unit, err)
	}
	if err := m.Reload(ctx); err != nil {
		return err
	}
	differ, err := m.LinksDiffer(ctx, s, enabled)
	if differ {
		return fmt.Errorf("cannot %s %s: systemd accepted the change but did not make it; "+
			"look at the unit's [Install] section", verb, s.Unit)
	}
	return err
}

// locateProgram searches where systemd does for a program without a path.
func locateProgram(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	for _, dir := range []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"} {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && info.Mode().IsRegular() {
			return filepath.Join(dir, name)
		}
	}
	return ""
}
