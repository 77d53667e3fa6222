package install

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"path/filepath"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/journal"
	"saltbridge/saltbridge/install/receipt"

	"golang.org/x/sys/unix"
)

// An original is a file or link that was at a path before any install. Its
// copy lasts as long as the path's receipt, and an uninstall puts it back.
// One whose receipt ends without that is rescued: its copy is left to the user.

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
	copied, from, err := d.findOriginal(ctx, p.path, original)
	if copied == "" {
		return false, err
	}
	return true, d.put(ctx, p, original, from)
}

// findOriginal returns the path of an intact copy, or none. A rollback can bring
// back the receipt of an original that was rescued.
func (d *draft) findOriginal(ctx context.Context, path string, original *State) (string, journal.Content, error) {
	for _, copied := range []string{cmp.Or(d.Recalled[path], d.in.store.OriginalPath(path)), d.in.store.RescuedPath(path, original)} {
		from, intact, err := d.keptContent(ctx, copied, original)
		if err != nil {
			return "", from, err
		}
		if intact {
			return copied, from, nil
		}
	}
	return "", journal.Content{}, nil
}

// rescueOriginals ends each draft, so that no way of dropping a receipt can lose an original.
func (d *draft) rescueOriginals(ctx context.Context) error {
	dropped := maps.Clone(d.originals)
	maps.DeleteFunc(dropped, func(path string, original *State) bool {
		r := d.ReceiptAfter(path)
		return r != nil && r.Original.SameContent(original)
	})
	after := map[string]*State{}
	for i := range d.steps {
		if s := &d.steps[i]; dropped[s.Path] != nil {
			after[s.Path] = s.New
		}
	}
	for _, path := range sortedKeys(dropped) {
		if _, changes := after[path]; !changes {
			now, err := d.Look(ctx, path, nil)
			if err != nil {
				return err
			}
			after[path] = now.StateOrNil()
		}
		if !after[path].SameContent(dropped[path]) {
			if err := d.rescue(ctx, path, dropped[path]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *draft) rescue(ctx context.Context, path string, original *State) error {
	if original.Is(Symlink) {
		d.warnf("%s was a link to %s before any install; make it again if you need it", path, original.Target)
		return nil
	}
	copied, _, err := d.findOriginal(ctx, path, original)
	if copied == "" {
		return err
	}
	rescued := d.in.store.RescuedPath(path, original)
	if copied != rescued {
		d.Rescued[path] = journal.Rescue{From: copied, Original: original}
	}
	d.warnf("the file that was at %s before any install is kept at %s, until you move or remove it; "+
		"it had the mode %04o and the owner %d:%d", path, rescued, original.Mode, original.UID, original.GID)
	return nil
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
			d.originals[s.Path] = s.Old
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
