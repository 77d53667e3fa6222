package install

import (
	"context"
	"errors"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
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
func (d *draft) keptContent(ctx context.Context, path string, want *State) (from content, intact bool, err error) {
	found, err := d.Look(ctx, path, nil)
	from.open = func(context.Context) (io.ReadCloser, error) { return disk.Open(path, unix.O_RDONLY) }
	return from, found.StateOrNil().SameContent(want), err
}

// putOriginal reports false if the copy is lost.
func (d *draft) putOriginal(ctx context.Context, p place) (bool, error) {
	original := p.receipt.Original
	if original.Is(Symlink) {
		return true, d.put(ctx, p, original, content{})
	}
	path := d.recalled[p.path]
	if path == "" {
		path = d.in.path(originalsDir, key(p.path))
	}
	from, intact, err := d.keptContent(ctx, path, original)
	if !intact || err != nil {
		return false, err
	}
	return true, d.put(ctx, p, original, from)
}

// stageOriginals copies the originals that the new receipts are the first to name.
func (t *transaction) stageOriginals(ctx context.Context, d *draft) error {
	sources := maps.Clone(d.recalled)
	for i := range t.steps {
		s := &t.steps[i]
		if r := d.receiptAfter(s.Path); r != nil && r.Original.SameContent(s.Old) && (s.Receipt == nil || s.Receipt.Original == nil) {
			sources[s.Path] = s.Path
		}
	}
	for _, path := range slices.Sorted(maps.Keys(sources)) {
		if r := d.receiptAfter(path); r != nil && r.Original.Is(File) {
			if err := t.stageCopy(ctx, sources[path], r.Original, originalsDir, key(path)); err != nil {
				return err
			}
		}
	}
	return nil
}

// unusedOriginals returns the copies that no receipt names.
func (in *Installer) unusedOriginals() (paths []string, err error) {
	names, err := disk.List(in.path(originalsDir))
	if len(names) == 0 {
		return nil, err
	}
	used := map[string]bool{}
	damage, err := in.eachReceipt(func(path string, r *receipt.Receipt) error {
		if r.Original != nil {
			used[key(path)] = true
		}
		return nil
	})
	if len(damage) > 0 || err != nil {
		return nil, err
	}
	for _, name := range names {
		if !used[name] {
			paths = append(paths, in.path(originalsDir, name))
		}
	}
	return paths, nil
}

// recall completes receipts that name neither originals nor the directories that
// were made, from the change that was kept with them, in a folder without an ID.
func (d *draft) recall(c *keptChange) error {
	if !c.predatesOriginals() {
		return nil
	}
	if err := c.load(); err != nil && !errors.Is(err, fault.Corrupt) {
		return err
	}
	for i := range c.steps {
		s := &c.steps[i]
		if !c.isFirstWrite(s) {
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
			completed.Original, d.recalled[s.Path] = s.Old, c.path(keptName(i))
			ledger.Set(s.Path, &completed)
		}
	}
	return nil
}

func (c *keptChange) predatesOriginals() bool { return !strings.Contains(filepath.Base(c.folder), "-") }

// isFirstWrite reports whether the step, which still stands, is the first that wrote its path.
func (c *keptChange) isFirstWrite(s *step) bool {
	return (s.Receipt == nil || s.Receipt.Adopted) && s.New != nil && !c.isUndone(s.Path)
}

// holdsOriginals reports whether the change has the only copy of something that an uninstall would put back.
func (in *Installer) holdsOriginals(c *keptChange) (bool, error) {
	if !c.predatesOriginals() {
		return false, nil
	}
	d := in.newDraft(disk.NewInspector())
	err := d.recall(c)
	return len(d.recalled) > 0, err
}
