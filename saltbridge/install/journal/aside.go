package journal

import (
	"errors"
	"path/filepath"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"

	"golang.org/x/sys/unix"
)

// setAside frees step i's path, in a way that a rename can undo. A directory
// holds only the transaction's temporaries by now.
func (t *Transaction) setAside(i int) error {
	s := &t.steps[i]
	err := t.disk.Move(s.Path, t.asidePath(i))
	switch {
	case s.Old.Is(disk.Dir) && errors.Is(err, unix.EXDEV):
		return t.setAsideLowerDir(i)
	case s.Old.Is(disk.Dir) && err == nil:
		return t.checkHoldsOnlyTemporaries(i)
	}
	return disk.PathError("remove", s.Path, err)
}

// checkHoldsOnlyTemporaries saves a file that another program put into a
// directory just before that was set aside.
func (t *Transaction) checkHoldsOnlyTemporaries(i int) error {
	names, err := disk.List(t.asidePath(i))
	for _, name := range names {
		if !t.isTemporary(name) {
			return fault.Conflict.Errorf("%s appeared while its directory was being removed",
				filepath.Join(t.steps[i].Path, name))
		}
	}
	return err
}

// setAsideLowerDir is for a directory in a lower layer of overlayfs, which can
// be removed but not renamed. A new one like it takes over what it holds.
func (t *Transaction) setAsideLowerDir(i int) error {
	s, aside := &t.steps[i], t.asidePath(i)
	if err := t.disk.Mkdir(aside); err != nil {
		return disk.PathError("remove", s.Path, err)
	}
	if err := t.disk.SetAttributesAt(aside, s.Old); err != nil {
		return disk.PathError("remove", s.Path, err)
	}
	if err := t.moveTemporaries(s.Path, aside); err != nil {
		return disk.PathError("remove", s.Path, err)
	}
	err := t.disk.Remove(s.Path)
	if errors.Is(err, unix.ENOTEMPTY) {
		return fault.Conflict.Errorf("a file appeared in %s while it was being removed", s.Path)
	}
	return err
}

// moveTemporaries moves the transaction's own names to another directory, durably.
func (t *Transaction) moveTemporaries(from, to string) error {
	names, err := disk.List(from)
	if err != nil || len(names) == 0 {
		return err
	}
	for _, name := range names {
		if !t.isTemporary(name) {
			continue
		}
		if err := t.disk.Move(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return t.disk.Sync(to, filepath.Dir(to))
}
