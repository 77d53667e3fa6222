package install

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/install/guard"

	"saltbridge/saltbridge/install/disk"
)

// clean gives up the owner's unwanted claims below dir, deepest first.
func (w *installation) clean(ctx context.Context, dir string) error {
	ledger, err := w.ledger(filepath.Join(w.root, dir))
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(ledger.Receipts)) {
		path, r := filepath.Join(dir, name), ledger.Receipts[name]
		if r.Kind == Dir && !r.IsDestination() {
			if err := w.clean(ctx, path); err != nil {
				return err
			}
		}
		if w.wanted[path] != "" {
			continue
		}
		if r.ClaimedBy(w.Owner) {
			if err := w.giveUp(ctx, filepath.Join(w.root, path)); err != nil {
				return err
			}
		}
		if err := w.noteLeftover(filepath.Join(w.root, path), ledger.Receipts[name]); err != nil {
			return err
		}
	}
	return nil
}

func (w *installation) giveUp(ctx context.Context, path string) error {
	p, err := w.visit(ctx, path)
	if err != nil {
		return err
	}
	if p.receipt.Adopted && len(p.receipt.Claims) == 1 {
		if p.now.StateOrNil().Is(File) && w.isSystemPath(path) {
			w.warnf("%s was on this host before it was installed, so it was left in place", path)
		}
		p.record(nil)
		return nil
	}
	if guard.IsEssentialLink(path) && len(p.receipt.Claims) == 1 {
		w.warnf("programs are started through the link %s, so it was left in place", path)
		p.record(nil)
		return nil
	}
	return w.withdraw(p, w.Owner, &p.receipt.State)
}

// withdraw ends an owner's claim, and removes the path unless somebody else
// wants it, has changed it, or keeps files in it.
func (d *draft) withdraw(p place, owner string, installed *State) error {
	if others := p.receipt.Others(owner); len(others) > 0 {
		shared := *p.receipt
		shared.Claims = others
		p.record(&shared)
		return nil
	}
	p.record(nil)
	switch {
	case p.now == nil:
		return nil
	case !p.now.SameContent(installed):
		d.warnf("%s was changed after it was installed, so it was left in place", p.path)
		return nil
	case disk.IsMountPoint(p.path):
		d.warnf("%s is a mount point, so it was left in place", p.path)
		return nil
	case p.now.Kind == Dir:
		if emptied, err := d.emptied(p.path); !emptied || err != nil {
			return err
		}
	}
	d.remove(p)
	return nil
}
