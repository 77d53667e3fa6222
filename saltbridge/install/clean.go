package install

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/install/guard"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/receipt"
)

// clean gives up the owner's unwanted claims below dir, deepest first.
func (w *installation) clean(ctx context.Context, dir string) error {
	ledger, err := w.ledger(filepath.Join(w.root, dir))
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(ledger.Receipts)) {
		path, r := filepath.Join(dir, name), ledger.Receipts[name]
		if r.Kind == Dir && len(r.Claims) > 0 {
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
	r := p.receipt
	if len(r.Claims) > 1 {
		return w.withdraw(p, w.Owner, &r.State)
	}
	packaged := false
	if r.Kind != Dir && !r.Adopted {
		if packaged, err = w.packages.Own(ctx, path); err != nil {
			return err
		}
	}
	p.record(nil)
	switch {
	case r.Made:
		p.record(receipt.OfMadeDir(&r.State))
	case packaged, r.Kind != Dir && (r.Adopted || r.Original != nil) && w.isSystemPath(path):
		if p.now.StateOrNil().Is(File) {
			w.leave(path, Found)
		}
	case r.Adopted:
	case guard.IsEssentialLink(path):
		w.warnf("programs are started through the link %s, so it was left in place", path)
	default:
		return w.withdraw(p, w.Owner, &r.State)
	}
	return nil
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
		d.leave(p.path, Edited)
		return nil
	case disk.IsMountPoint(p.path):
		d.leave(p.path, MountPoint)
		return nil
	case p.now.Kind == Dir:
		if emptied, err := d.emptied(p.path); !emptied || err != nil {
			p.record(receipt.OfMadeDir(&p.now.State))
			return err
		}
	}
	d.remove(p)
	return nil
}
