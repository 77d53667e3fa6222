package install

import (
	"path/filepath"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/guard"

	"golang.org/x/sys/unix"
)

// checkPath refuses an entry that can never be at path.
func (w *installation) checkPath(path string, entry *Entry) error {
	passesThrough := path == w.in.stateDir && path != w.root && entry.Kind == Dir
	switch {
	case disk.Within(path, w.in.stateDir) && !passesThrough, disk.Within(path, w.in.store.Dir):
		return inStateFolder(path)
	case len(entry.Target) >= unix.PathMax:
		return fault.Refused.Errorf("the target of the link %.200s is too long for Linux; exclude it", path)
	}
	return guard.CheckLength(path)
}

func inStateFolder(path string) error {
	return fault.Refused.Errorf("%s is in the state folder, where saltbridge keeps its own records; "+
		"exclude it, or choose another destination", path)
}

// checkReplaceable refuses what is more likely a mistake than meant.
func (w *installation) checkReplaceable(p place, want *State) error {
	now, ours := p.now.StateOrNil(), p.receipt.MadeFor(w.Owner)
	switch {
	case now.Is(Dir) && !want.Is(Dir) && !ours && p.path == w.root:
		return fault.Refused.Errorf("%s is a directory, where a %s is wanted; "+
			"a destination for one file includes the file's name, or ends in a slash", p.path, want.Kind)
	case now.Is(Dir) && !want.Is(Dir) && !ours:
		return fault.Refused.Errorf("%s is a directory, where a %s is wanted; exclude it, or move the directory away",
			p.path, want.Kind)
	case now.Is(File) && want.Is(Dir) && !ours && (p.path == w.root || w.isSystemPath(p.path)):
		return fault.Refused.Errorf("%s is a file, where a directory is wanted; "+
			"move it away, or choose another destination", p.path)
	case now.Is(Symlink) && !p.installed() && disk.LeadsToDir(p.path):
		return w.checkLink(p.path, want)
	case now.Is(Symlink) && want.Is(Dir) && !p.installed() && w.isSystemLink(p.path):
		// What it leads to may be a disk that is not mounted yet.
		return fault.Refused.Errorf("%s is a link to %s, where a directory is wanted; "+
			"make that directory and name it, or remove the link", p.path, now.Target)
	}
	return nil
}

// checkLink judges the replacing of a link to a directory, which hides all that it leads to.
func (w *installation) checkLink(path string, want *State) error {
	target, err := disk.Resolve(path)
	switch {
	case err != nil:
		return err
	case w.isSystemLink(path) && path == w.root:
		return fault.Refused.Errorf("%s is a link to the directory %s, and replacing it would break the host; "+
			"name that directory, or end the destination with a slash", path, target)
	case w.isSystemLink(path):
		return fault.Refused.Errorf("%s is a link to the directory %s, and replacing it would break the host; "+
			"exclude it, and install that part to %s with a call of its own", path, target, target)
	case disk.Within(w.in.stateDir, target):
		return fault.Refused.Errorf("%s is a link that leads to the state folder, and replacing it would hide saltbridge's records; "+
			"name the directory %s", path, target)
	case path == w.root:
		return fault.Refused.Errorf("%s is a link to the directory %s, and replacing it would hide that directory's files; "+
			"end the destination with a slash to install there, or remove the link", path, target)
	case !want.Is(Symlink) || !disk.Within(target, w.root):
		return fault.Refused.Errorf("%s is a link to the directory %s, and replacing it would hide that directory's files; "+
			"exclude it, and install that part to %s with a call of its own, or remove the link", path, target, target)
	}
	// Only a link such as "current" moves on, between directories of the destination.
	return nil
}

// isSystemPath reports whether what stands at a resolved path is part of the
// operating system, unless an install put it there.
func (w *installation) isSystemPath(path string) bool {
	return guard.InLayoutDir(path) ||
		path != w.root && (guard.IsShared(w.root, path) || guard.IsShared(filepath.Clean(w.Destination), path))
}

// isSystemLink is isSystemPath for a link, which may hide much of the host
// even as the destination itself.
func (w *installation) isSystemLink(path string) bool {
	return w.isSystemPath(path) || guard.IsSystemLink(path) || guard.IsMergedUsrLink(path)
}

// takesFromSystem reports whether the entry stands in for a file or link that
// the system had before any install, and which clean must therefore leave.
func (w *installation) takesFromSystem(p place, entry *Entry) bool {
	foreign := p.receipt == nil && p.now != nil || p.receipt != nil && p.receipt.Adopted
	return foreign && entry.Kind != Dir && w.isSystemPath(p.path)
}

// leadsToSameDir reports whether a link would lead where it does with another target.
func leadsToSameDir(link, target string) bool {
	// Join would drop ".." without following the links before it.
	return disk.SameDir(link, filepath.Dir(link)+"/"+target)
}
