package install

import (
	"encoding/hex"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const capabilityAttribute = "security.capability"

// disk makes every change to the filesystem, so that tests can watch and fail
// each one. Its paths are resolved, and it follows no link.
type disk struct {
	// before, if set, is asked first; its error becomes the step's.
	before func(verb, path string) error
	// workers is how many files are written or synced at once. Syncs that
	// overlap share one commit of the filesystem's own journal.
	workers int
}

func (d *disk) do(verb, path string, act func() error) error {
	if d.before != nil {
		if err := d.before(verb, path); err != nil {
			return pathError(verb, path, err)
		}
	}
	return pathError(verb, path, act())
}

func (d *disk) doAt(verb, path string, act func(dir int, name string) error) error {
	return d.do(verb, path, func() error { return at(verb, path, act) })
}

// create makes an empty file of mode 0600.
func (d *disk) create(path string) (file *os.File, err error) {
	err = d.do("create", path, func() error {
		file, err = open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
		return err
	})
	return file, err
}

// mkdir makes a directory of mode 0700.
func (d *disk) mkdir(path string) error {
	return d.doAt("make", path, func(dir int, name string) error { return unix.Mkdirat(dir, name, 0o700) })
}

func (d *disk) symlink(path string, state *State) error {
	return d.doAt("make the link", path, func(dir int, name string) error {
		if err := unix.Symlinkat(state.Target, dir, name); err != nil {
			return err
		}
		return unix.Fchownat(dir, name, state.UID, state.GID, unix.AT_SYMLINK_NOFOLLOW)
	})
}

func (d *disk) between(verb, from, to string, act func(fromDir int, fromName string, toDir int, toName string) error) error {
	return d.doAt(verb, to, func(toDir int, toName string) error {
		return at(verb, from, func(fromDir int, fromName string) error { return act(fromDir, fromName, toDir, toName) })
	})
}

func (d *disk) link(from, to string) error {
	return d.between("link", from, to, func(fromDir int, fromName string, toDir int, toName string) error {
		return unix.Linkat(fromDir, fromName, toDir, toName, 0)
	})
}

// replace renames over whatever is at to.
func (d *disk) replace(from, to string) error {
	return d.between("rename to", from, to, unix.Renameat)
}

// move renames to a name that must be free.
func (d *disk) move(from, to string) error {
	return d.between("rename to", from, to, func(fromDir int, fromName string, toDir int, toName string) error {
		err := unix.Renameat2(fromDir, fromName, toDir, toName, unix.RENAME_NOREPLACE)
		if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) {
			// NFS lacks the flag. The name was found free under the lock.
			return unix.Renameat(fromDir, fromName, toDir, toName)
		}
		return err
	})
}

// remove takes away a file or an empty directory, if it is there.
func (d *disk) remove(path string) error {
	return ignoreAbsent(d.doAt("remove", path, func(dir int, name string) error {
		err := unix.Unlinkat(dir, name, 0)
		if errors.Is(err, unix.EISDIR) {
			return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
		}
		return err
	}))
}

// removeTree is for names that only this package uses.
func (d *disk) removeTree(path string) error {
	return d.do("remove", path, func() error { return os.RemoveAll(path) })
}

// setAttributes sets the owner first, since that clears setuid and capabilities.
func (d *disk) setAttributes(file *os.File, state *State) error {
	fd := int(file.Fd())
	if err := d.do("set the owner of", file.Name(), func() error { return unix.Fchown(fd, state.UID, state.GID) }); err != nil {
		return err
	}
	err := d.do("set the mode of", file.Name(), func() error { return unix.Fchmod(fd, state.Mode) })
	if err != nil || state.Capabilities == "" {
		return err
	}
	return d.do("set the capabilities of", file.Name(), func() error {
		raw, err := hex.DecodeString(state.Capabilities)
		if err != nil {
			return err
		}
		return unix.Fsetxattr(fd, capabilityAttribute, raw, 0)
	})
}

// setAttributesAt sets them on an existing file or directory, and syncs it.
func (d *disk) setAttributesAt(path string, state *State) error {
	file, err := open(path, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := d.setAttributes(file, state); err != nil {
		return err
	}
	return d.syncFile(file)
}

func (d *disk) syncFile(file *os.File) error { return d.do("sync", file.Name(), file.Sync) }

// sync makes files and directories durable.
func (d *disk) sync(paths ...string) error {
	return d.each(len(paths), func(i int) error { return d.syncPath(paths[i]) })
}

func (d *disk) syncPath(path string) error {
	file, err := open(path, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	return d.syncFile(file)
}

// syncRemaining syncs those of the paths that still exist.
func (d *disk) syncRemaining(paths []string) error {
	return d.each(len(paths), func(i int) error { return ignoreAbsent(d.syncPath(paths[i])) })
}

// each runs act for 0 to n-1, several at a time, and waits for all of them.
func (d *disk) each(n int, act func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(d.workers)
	for i := range n {
		group.Go(func() error { return act(i) })
	}
	return group.Wait()
}

// reserve takes up space that can be given back later.
func (d *disk) reserve(path string, size int64) error {
	file, err := d.create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return d.do("write", path, func() error {
		err := unix.Fallocate(int(file.Fd()), 0, 0, size)
		if errors.Is(err, unix.EOPNOTSUPP) {
			_, err = file.Write(make([]byte, size))
		}
		return err
	})
}

// ensureDir makes a directory unless it exists, and reports whether it did.
func (d *disk) ensureDir(path string) (bool, error) {
	if stat, err := lstat(path); stat != nil || err != nil {
		return false, err
	}
	if err := d.mkdir(path); err != nil && !errors.Is(err, fs.ErrExist) {
		return false, err
	}
	return true, nil
}
