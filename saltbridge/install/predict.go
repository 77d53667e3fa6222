package install

import (
	"context"
	"fmt"
	"path/filepath"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/guard"

	"golang.org/x/sys/unix"
)

// checkSteps finds what the kernel would refuse, without trying it. So a dry
// run predicts the failure, and a real one fails before it downloads.
func (d *draft) checkSteps() error {
	checked := map[string]bool{}
	for i := range d.steps {
		s := &d.steps[i]
		dir := filepath.Dir(s.Path)
		if s.Adjusts() {
			dir = s.Path
		}
		if s.Top == i && !checked[dir] {
			checked[dir] = true
			if err := guard.CheckWritable(dir); err != nil {
				return err
			}
		}
		if s.Old != nil {
			if err := guard.CheckMovable(s.Path); err != nil {
				return err
			}
		}
		if s.New != nil && !guard.MayGiveTo(s.New.UID, s.New.GID) {
			return fmt.Errorf("%w; the daemon must run as root to give files to others",
				disk.PathError("set the owner of", s.Path, unix.EPERM))
		}
	}
	return nil
}

// CheckDestination refuses a destination that can take no new content, whatever
// that will be. It spares the work of making it.
func (in *Installer) CheckDestination(destination string) error {
	if err := guard.CheckLength(destination); err != nil {
		return err
	}
	root, err := in.resolveDestination(destination)
	if err != nil {
		return err
	}
	if disk.Within(root, in.stateDir) {
		return inStateFolder(root)
	}
	if err := in.checkDestinationLink(destination, root); err != nil {
		return err
	}
	for path := root; ; path = filepath.Dir(path) {
		stat, err := disk.Lstat(path)
		switch {
		case err != nil:
			return err
		case stat == nil:
		case disk.Describe(stat).Kind == Dir:
			return guard.CheckWritable(path)
		case path != root:
			return fault.Refused.Errorf("%s is not a directory", path)
		default:
			if err := guard.CheckMovable(path); err != nil {
				return err
			}
		}
	}
}

// checkDestinationLink refuses a link to a directory that nothing may replace.
func (in *Installer) checkDestinationLink(destination, root string) error {
	if !disk.IsLink(root) || !disk.LeadsToDir(root) {
		return nil
	}
	w := installation{draft: in.newDraft(disk.NewInspector()), Request: &Request{Destination: destination}, root: root}
	p, err := w.visit(context.Background(), root)
	if err != nil || p.installed() {
		return err
	}
	return w.checkLink(root, nil)
}

// checkRoom refuses the new files only where they are sure not to fit.
func (d *draft) checkRoom() error {
	room := guard.NewRoom(d.in.stateDir)
	for i := range d.steps {
		s := &d.steps[i]
		if s.Makes() && !room.Take(filepath.Dir(d.steps[s.Top].Path), s.New.Size) {
			return fmt.Errorf("%w; the new files need room beside the old ones", disk.PathError("write", s.Path, unix.ENOSPC))
		}
	}
	return nil
}
