package journal

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
)

// keptRuns bounds the earlier runs and calls whose changes stay for one destination.
const keptRuns = 8

// dropOutdated removes the destination's earlier changes that no rollback needs
// once the transaction is kept.
func (t *Transaction) dropOutdated() error {
	changes, outdated, err := t.store.keptChanges(key(t.Destination))
	if err != nil {
		return err
	}
	runs := map[string]bool{}
	for _, c := range slices.Backward(changes) {
		if c.RunID != "" && c.RunID == t.RunID {
			continue
		}
		replaced, err := t.replaces(c)
		if err != nil {
			return err
		}
		if c.Uninstalls && !replaced {
			continue // they have a bound of their own
		}
		run := cmp.Or(c.RunID, c.ID)
		if replaced || !runs[run] && len(runs) == keptRuns {
			outdated = append(outdated, c.folder)
		} else {
			runs[run] = true
		}
	}
	for _, folder := range outdated {
		if err := t.store.dropKept(folder); err != nil {
			return err
		}
	}
	return nil
}

// replaces reports whether the transaction takes the place of another run's
// change. One that its state has yet to report stays, to be handed over.
func (t *Transaction) replaces(c *KeptChange) (bool, error) {
	switch {
	case c.Damage != nil:
		return true, nil
	case c.madeBy(t.Unreported, t.State, t.Destination):
		return false, nil
	case !t.Uninstalls && !c.Uninstalls && c.Owner == t.Owner && (c.State == t.State || c.State == ""):
		return true, nil
	}
	err := c.Load()
	return c.Damage != nil || c.IsUndone(c.Destination) || c.overlaps(t.steps), err
}

// markUndone frees the copies that a committed rollback has restored, and
// notes its scope. The change itself stays, so that a second rollback does not
// go on to an older one.
func (t *Transaction) markUndone() error {
	for _, folder := range t.revertedFolders() {
		c := &KeptChange{folder: folder}
		if found, err := disk.ReadRecord(c.path(intentFile), &c.Intent); !found {
			if err != nil && !errors.Is(err, fault.Corrupt) {
				return err
			}
			continue
		}
		if err := c.Load(); err != nil {
			return err
		}
		for i := range c.Steps {
			if c.Steps[i].Old.Is(disk.File) && t.scope().Covers(c, c.Steps[i].Path) {
				if err := t.disk.Remove(c.path(keptName(i))); err != nil {
					return err
				}
			}
		}
		if err := t.disk.Link(t.path(intentFile), c.path(undonePrefix+t.ID)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if err := t.disk.Sync(folder); err != nil {
			return err
		}
	}
	return nil
}
