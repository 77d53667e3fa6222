package install

import (
	"context"
	"errors"
	"io"
	"path/filepath"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/journal"
	"saltbridge/saltbridge/install/receipt"

	"golang.org/x/sys/unix"
)

// An original is a file or link that was at a path before any install. Its
// copy lasts as long as the path's receipt, and an uninstall puts it back.

// originalAt is the Original of the next receipt at p.
func originalAt(p place, settled bool) *State {
	now := p.now.StateOrNil()
	switch {
	case p.receipt != nil && p.receipt.Original != nil:
		return p.receipt.Original
	case settled || !now.Is(File) && !now.Is(Symlink):
		return nil
	case p.receipt == nil, p.receipt.Adopted && p.receipt.Kind != Dir:
		return now
	}
	return nil
}

// keptContent is the content of a copy in the installer's folder, if that is intact.
func (d *draft) keptContent(ctx context.Context, path string, want *State) (from journal.Content, intact bool, err error) {
	found, err := d.Look(ctx, path, nil)
	from.Open = func(context.Context) (io.ReadCloser, error) { return disk.Open(path, unix.O_RDONLY) }
	return from, found.StateOrNil().SameContent(want), err
}

// putOriginal reports false if the copy is lost.
func (d *draft) putOriginal(ctx context.Context, p place) (bool, error) {
	original := p.receipt.Original
	if original.Is(Symlink) {
		return true, d.put(ctx, p, original, journal.Content{})
	}
	path := d.Recalled[p.path]
	if path == "" {
		path = d.in.store.OriginalPath(p.path)
	}
	from, intact, err := d.keptContent(ctx, path, original)
	if !intact || err != nil {
		return false, err
	}
	return true, d.put(ctx, p, original, from)
}

// recall completes receipts that name neither originals nor the directories that
// were made, from the change that was kept with them, in a folder without an ID.
func (d *draft) recall(c *journal.KeptChange) error {
	if !c.PredatesOriginals() {
		return nil
	}
	if err := c.Load(); err != nil && !errors.Is(err, fault.Corrupt) {
		return err
	}
	for i := range c.Steps {
		s := &c.Steps[i]
		if !isFirstWrite(c, s) {
			continue
		}
		ledger, err := d.ledger(filepath.Dir(s.Path))
		if err != nil {
			return err
		}
		switch r := ledger.Get(s.Path); {
		case r == nil && s.Old == nil && s.New.Is(Dir):
			ledger.Set(s.Path, receipt.OfMadeDir(s.New))
		case r != nil && r.Original == nil && (s.Old.Is(File) || s.Old.Is(Symlink)):
			completed := *r
			completed.Original, d.Recalled[s.Path] = s.Old, c.CopyPath(i)
			ledger.Set(s.Path, &completed)
		}
	}
	return nil
}

// isFirstWrite reports whether the step, which still stands, is the first that wrote its path.
func isFirstWrite(c *journal.KeptChange, s *journal.Step) bool {
	return (s.Receipt == nil || s.Receipt.Adopted) && s.New != nil && !c.IsUndone(s.Path)
}

// holdsOriginals reports whether the change has the only copy of something that an uninstall would put back.
func (in *Installer) holdsOriginals(c *journal.KeptChange) (bool, error) {
	if !c.PredatesOriginals() {
		return false, nil
	}
	d := in.newDraft(disk.NewInspector())
	err := d.recall(c)
	return len(d.Recalled) > 0, err
}
