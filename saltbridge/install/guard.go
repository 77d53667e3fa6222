package install

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// checkPath refuses an entry that can never be at path.
func (w *wish) checkPath(path string, entry *Entry) error {
	passesThrough := path == w.in.stateDir && path != w.root && entry.Kind == Dir
	switch {
	case within(path, w.in.stateDir) && !passesThrough, within(path, w.in.dir):
		return inStateFolder(path)
	case len(entry.Target) >= unix.PathMax:
		return failf(ErrRefused, "the target of the link %.200s is too long for Linux; exclude it", path)
	}
	return checkLength(path)
}

func inStateFolder(path string) error {
	return failf(ErrRefused, "%s is in the state folder, where saltbridge keeps its own records; exclude it, or choose another destination", path)
}

// checkLength refuses a path that programs could not open.
func checkLength(path string) error {
	if len(path) >= unix.PathMax {
		return failf(ErrRefused, "the path %.200s… is too long: it has %d bytes, and Linux allows %d; exclude it, or choose a shorter destination",
			path, len(path), unix.PathMax-1)
	}
	for name := range strings.SplitSeq(path, "/") {
		if len(name) > unix.NAME_MAX {
			return failf(ErrRefused, "the name %.80s… is too long: it has %d bytes, and Linux allows %d; exclude it, or choose another destination",
				name, len(name), unix.NAME_MAX)
		}
	}
	return nil
}

// checkReplaceable refuses what is more likely a slip than a wish.
func (w *wish) checkReplaceable(p place, want *State) error {
	now, ours := p.now.state(), p.receipt.madeFor(w.Owner)
	switch {
	case now.is(Dir) && !want.is(Dir) && !ours && p.path == w.root:
		return failf(ErrRefused, "%s is a directory, where a %s is wanted; a destination for one file includes the file's name, or ends in a slash", p.path, want.Kind)
	case now.is(Dir) && !want.is(Dir) && !ours:
		return failf(ErrRefused, "%s is a directory, where a %s is wanted; exclude it, or move the directory away", p.path, want.Kind)
	case now.is(File) && want.is(Dir) && !ours && (p.path == w.root || w.isSystems(p.path)):
		return failf(ErrRefused, "%s is a file, where a directory is wanted; move it away, or choose another destination", p.path)
	case now.is(Symlink) && !p.installed() && leadsToDir(p.path):
		return w.checkLink(p.path)
	case now.is(Symlink) && want.is(Dir) && !p.installed() && w.isSystems(p.path):
		// What it leads to may be a disk that is not mounted yet.
		return failf(ErrRefused, "%s is a link to %s, where a directory is wanted; make that directory and name it, or remove the link", p.path, now.Target)
	}
	return nil
}

// checkLink judges the replacing of a link to a directory, which hides all that it leads to.
func (w *wish) checkLink(path string) error {
	target, err := resolve(path)
	switch {
	case err != nil:
		return err
	case w.isSystems(path) && path == w.root:
		return failf(ErrRefused, "%s is a link to the directory %s, and replacing it would break the host; name that directory, or end the destination with a slash", path, target)
	case w.isSystems(path):
		return failf(ErrRefused, "%s is a link to the directory %s, and replacing it would break the host; exclude it, and install that part to %s with a call of its own", path, target, target)
	case within(w.in.stateDir, target):
		return failf(ErrRefused, "%s is a link that leads to the state folder, and replacing it would hide saltbridge's records; name the directory %s", path, target)
	}
	w.warnf("replacing the link %s hides the files of %s; to install beside them, keep the link or roll it back, and name that directory", path, target)
	return nil
}

// layoutDirs hold the links that the system itself is found through, such as
// /bin, /usr/sbin and /var/run.
var layoutDirs = []string{"/", "/usr", "/usr/local", "/var"}

// isSystems reports whether what stands at a resolved path is part of the
// operating system, unless an install put it there.
func (w *wish) isSystems(path string) bool {
	return slices.ContainsFunc(layoutDirs, func(dir string) bool { return sameDir(dir, filepath.Dir(path)) }) ||
		path != w.root && (isShared(w.root, path) || isShared(filepath.Clean(w.Destination), path))
}

// takesFromSystem reports whether the entry stands in for a file or link that
// the system had before any install, and which clean must therefore leave.
func (w *wish) takesFromSystem(p place, entry *Entry) bool {
	foreign := p.receipt == nil && p.now != nil || p.receipt != nil && p.receipt.Adopted
	return foreign && entry.Kind != Dir && w.isSystems(p.path)
}

// isShared reports whether a path below a destination lies among the files of
// other software. Any other destination is taken to be one program's own.
func isShared(destination, path string) bool {
	switch {
	case filepath.Dir(destination) == "/", destination == "/usr/local", destination == "/var/lib":
		return true
	case within(path, "/usr/local"):
		return false
	}
	return within(path, "/usr") || within(path, "/etc")
}

// leadsToSameDir reports whether a link would lead where it does with another target.
func leadsToSameDir(link, target string) bool {
	// Join would drop ".." without following the links before it.
	return sameDir(link, filepath.Dir(link)+"/"+target)
}

func sameDir(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && first.IsDir() && os.SameFile(first, second)
}
