// Package disk reads and changes the host's files for an install, without ever
// following a link below a resolved path.
package disk

import (
	"encoding/hex"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const capabilityAttribute = "security.capability"

// Writer makes every change to the filesystem, so that tests can watch and fail
// each one. Its paths are resolved, and it follows no link.
type Writer struct {
	// before, if set, is asked first; its error becomes the step's.
	Before func(verb, path string) error
	// Workers is how many files are written or synced at once. Syncs that
	// overlap share one commit of the filesystem's own journal.
	Workers int
}

func (d *Writer) do(verb, path string, act func() error) error {
	if d.Before != nil {
		if err := d.Before(verb, path); err != nil {
			return PathError(verb, path, err)
		}
	}
	return PathError(verb, path, act())
}

func (d *Writer) doAt(verb, path string, act func(dir int, name string) error) error {
	return d.do(verb, path, func() error { return at(verb, path, act) })
}

// Create makes an empty file of mode 0600.
func (d *Writer) Create(path string) (file *os.File, err error) {
	err = d.do("create", path, func() error {
		file, err = Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
		return err
	})
	return file, err
}

// Mkdir makes a directory of mode 0700.
func (d *Writer) Mkdir(path string) error {
	return d.doAt("make", path, func(dir int, name string) error { return unix.Mkdirat(dir, name, 0o700) })
}

// Symlink makes a link with its owner.
func (d *Writer) Symlink(path string, state *State) error {
	return d.doAt("make the link", path, func(dir int, name string) error {
		if err := unix.Symlinkat(state.Target, dir, name); err != nil {
			return err
		}
		return unix.Fchownat(dir, name, state.UID, state.GID, unix.AT_SYMLINK_NOFOLLOW)
	})
}

func (d *Writer) between(verb, from, to string, act func(fromDir int, fromName string, toDir int, toName string) error) error {
	return d.doAt(verb, to, func(toDir int, toName string) error {
		return at(verb, from, func(fromDir int, fromName string) error { return act(fromDir, fromName, toDir, toName) })
	})
}

// Link makes a hard link.
func (d *Writer) Link(from, to string) error {
	return d.between("link", from, to, func(fromDir int, fromName string, toDir int, toName string) error {
		return unix.Linkat(fromDir, fromName, toDir, toName, 0)
	})
}

// Replace renames over whatever is at to.
func (d *Writer) Replace(from, to string) error {
	return d.between("rename to", from, to, unix.Renameat)
}

// Move renames to a name that must be free.
func (d *Writer) Move(from, to string) error {
	return d.between("rename to", from, to, func(fromDir int, fromName string, toDir int, toName string) error {
		err := unix.Renameat2(fromDir, fromName, toDir, toName, unix.RENAME_NOREPLACE)
		if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) {
			// NFS lacks the flag. The name was found free under the lock.
			return unix.Renameat(fromDir, fromName, toDir, toName)
		}
		return err
	})
}

// Remove takes away a file or an empty directory, if it is there.
func (d *Writer) Remove(path string) error {
	return IgnoreAbsent(d.doAt("remove", path, func(dir int, name string) error {
		err := unix.Unlinkat(dir, name, 0)
		if errors.Is(err, unix.EISDIR) {
			return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
		}
		return err
	}))
}

// RemoveTree is for names that only this package uses.
func (d *Writer) RemoveTree(path string) error {
	return d.do("remove", path, func() error { return os.RemoveAll(path) })
}

// SetAttributes sets the owner first, since that clears setuid and capabilities.
func (d *Writer) SetAttributes(file *os.File, state *State) error {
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

// SetAttributesAt sets them on an existing file or directory, and syncs it.
func (d *Writer) SetAttributesAt(path string, state *State) error {
	return d.setAttributesAt(path, state, d.SyncFile)
}

func (d *Writer) setAttributesAt(path string, state *State, sync func(*os.File) error) error {
	file, err := Open(path, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := d.SetAttributes(file, state); err != nil {
		return err
	}
	return sync(file)
}

// StartWriting is a hint to begin writing a file back, so that its sync and those of others overlap.
func StartWriting(file *os.File) {
	_ = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
}

// SyncFile makes an open file durable.
func (d *Writer) SyncFile(file *os.File) error { return d.do("sync", file.Name(), file.Sync) }

// Sync makes files and directories durable.
func (d *Writer) Sync(paths ...string) error {
	return d.Each(len(paths), func(i int) error { return d.syncPath(paths[i]) })
}

func (d *Writer) syncPath(path string) error {
	file, err := Open(path, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	return d.SyncFile(file)
}

// SyncRemaining syncs those of the paths that still exist.
func (d *Writer) SyncRemaining(paths []string) error {
	return d.Each(len(paths), func(i int) error { return IgnoreAbsent(d.syncPath(paths[i])) })
}

// Each runs act for 0 to n-1, several at a time, and waits for all of them.
func (d *Writer) Each(n int, act func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(d.Workers)
	for i := range n {
		group.Go(func() error { return act(i) })
	}
	return group.Wait()
}

// Reserve takes up space that can be given back later.
func (d *Writer) Reserve(path string, size int64) error {
	file, err := d.Create(path)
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

// EnsureDir makes a directory unless it exists, and reports whether it did.
func (d *Writer) EnsureDir(path string) (bool, error) {
	if stat, err := Lstat(path); stat != nil || err != nil {
		return false, err
	}
	if err := d.Mkdir(path); err != nil && !errors.Is(err, fs.ErrExist) {
		return false, err
	}
	return true, nil
}
