package install

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
)

// undonePrefix marks, in a kept folder, the intent of each rollback that took
// some of the change back.
const undonePrefix = "undone-"

// keptRuns bounds the earlier runs and calls whose changes stay for one destination.
const keptRuns = 8

// keptChange is a committed transaction that can be taken back. Its folder is
// named HASH-ID, or HASH alone, after its destination.
type keptChange struct {
	intent
	folder string
	// damage, if set, says which of its records cannot be read.
	damage error

	// load fills in the rest.
	steps []step
	// undone are the scopes of the rollbacks so far.
	undone []scope
}

// keptChanges reads the intents in the folders whose names have the prefix,
// oldest first. It also returns the folders that a removal left half gone.
func (in *Installer) keptChanges(prefix string) (changes []*keptChange, litter []string, err error) {
	names, err := disk.List(in.path(keptDir))
	if err != nil {
		return nil, nil, err
	}
	for _, name := range names {
		if !strings.HasPrefix(name, prefix) {
			continue
		}
		c := &keptChange{folder: in.path(keptDir, name)}
		switch found, err := disk.ReadRecord(c.path(intentFile), &c.intent); {
		case errors.Is(err, fault.Corrupt):
			_, id, _ := strings.Cut(name, "-")
			c.intent, c.damage = intent{ID: id}, err
		case err != nil:
			return nil, nil, err
		case !found:
			litter = append(litter, c.folder)
			continue
		}
		changes = append(changes, c)
	}
	slices.SortFunc(changes, oldestFirst)
	return changes, litter, nil
}

func oldestFirst(a, b *keptChange) int { return cmp.Compare(a.ID, b.ID) }

func (c *keptChange) path(name string) string { return filepath.Join(c.folder, name) }

// load reads the journal, and what was taken back of it.
func (c *keptChange) load() error {
	steps, found, err := readJournal(c.path(journalFile))
	switch {
	case errors.Is(err, fault.Corrupt):
		c.damage = err
	case err != nil:
		return err
	case !found:
		c.damage = fault.Corrupt.Errorf("%s is missing", c.path(journalFile))
	}
	c.steps, c.undone = steps, nil
	names, err := disk.List(c.folder)
	for _, name := range names {
		if !strings.HasPrefix(name, undonePrefix) {
			continue
		}
		// Without a damaged one, the next rollback finds those paths already restored.
		var rollback intent
		if found, _ := disk.ReadRecord(c.path(name), &rollback); found {
			c.undone = append(c.undone, rollback.scope())
		}
	}
	return err
}

// findDestination serves a change whose intent is lost: the destination is the
// path, or the parent of it, whose hash names the folder.
func (c *keptChange) findDestination(path string) {
	for ; c.Destination == "" && path != "/"; path = filepath.Dir(path) {
		if strings.HasPrefix(filepath.Base(c.folder), key(path)) {
			c.Destination = path
		}
	}
}

// isUndone reports whether a rollback has taken back the step at a path.
func (c *keptChange) isUndone(path string) bool {
	return slices.ContainsFunc(c.undone, func(s scope) bool { return s.covers(c, path) })
}

// replacesAnything is false for a first install.
func (c *keptChange) replacesAnything() bool {
	return c.damage != nil || slices.ContainsFunc(c.steps, func(s step) bool { return s.Old != nil && !s.repairs() })
}

// overlaps reports whether the steps touch a file or link that the change
// still has to take back.
func (c *keptChange) overlaps(steps []step) bool {
	paths := make(map[string]bool, len(steps))
	for i := range steps {
		paths[steps[i].Path] = !steps[i].New.Is(Dir) && !steps[i].repairs()
	}
	return slices.ContainsFunc(c.steps, func(s step) bool { return paths[s.Path] && !c.isUndone(s.Path) })
}

// repairs is true when the step only brings back what the receipt says.
func (s *step) repairs() bool {
	if s.Receipt == nil || s.New == nil {
		return false
	}
	return s.Receipt.State == *s.New || s.New.Is(Dir) && s.Receipt.IsDestination()
}

// isRelease is false for steps that only repair drift, and make the
// directories for that.
func isRelease(steps []step) bool {
	parents := map[string]bool{}
	for i := range steps {
		parents[filepath.Dir(steps[i].Path)] = true
	}
	return slices.ContainsFunc(steps, func(s step) bool {
		onlyParent := s.New.Is(Dir) && !s.adjusts() && s.Receipt == nil && parents[s.Path]
		return !s.repairs() && !onlyParent
	})
}

// dropOutdated removes the destination's earlier changes that no rollback needs
// once the transaction is kept.
func (t *transaction) dropOutdated() error {
	changes, outdated, err := t.in.keptChanges(key(t.Destination))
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
		run := cmp.Or(c.RunID, c.ID)
		if replaced || !runs[run] && len(runs) == keptRuns {
			outdated = append(outdated, c.folder)
		} else {
			runs[run] = true
		}
	}
	for _, folder := range outdated {
		// Without its intent, what remains of the folder is never taken for a change.
		if err := t.disk.Remove(filepath.Join(folder, intentFile)); err != nil {
			return err
		}
		if err := t.disk.RemoveTree(folder); err != nil {
			return err
		}
	}
	return nil
}

// replaces reports whether the transaction takes the place of another run's
// change. One that its state has yet to report stays, to be handed over.
func (t *transaction) replaces(c *keptChange) (bool, error) {
	switch {
	case c.damage != nil:
		return true, nil
	case c.madeBy(t.Unreported, t.State, t.Destination):
		return false, nil
	case c.Owner == t.Owner && (c.State == t.State || c.State == ""):
		return true, nil
	}
	err := c.load()
	return c.damage != nil || c.isUndone(c.Destination) || c.overlaps(t.steps), err
}

// madeBy reports whether one of a state's jobs made the change. An intent that
// names no job is known by its owner and destination.
func (c *keptChange) madeBy(jobs []string, state, destination string) bool {
	if c.Job != "" {
		return slices.Contains(jobs, c.Job)
	}
	return len(jobs) > 0 && c.Owner == state && c.Destination == destination
}

// markUndone frees the copies that a committed rollback has restored, and
// notes its scope. The change itself stays, so that a second rollback does not
// go on to an older one.
func (t *transaction) markUndone() error {
	for _, folder := range t.revertedFolders() {
		c := &keptChange{folder: folder}
		if found, err := disk.ReadRecord(c.path(intentFile), &c.intent); !found {
			if err != nil && !errors.Is(err, fault.Corrupt) {
				return err
			}
			continue
		}
		if err := c.load(); err != nil {
			return err
		}
		for i := range c.steps {
			if c.steps[i].Old.Is(File) && t.scope().covers(c, c.steps[i].Path) {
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

// HandOver gives a run the changes that the caller's unreported jobs made, so
// that its rollback takes them back. The destination is that of the calling state.
func (in *Installer) HandOver(ctx context.Context, destination, runID string) error {
	root, _ := disk.ResolveParent(filepath.Clean(destination)) // a name that is no path matches nothing
	owed := func() ([]*keptChange, error) {
		changes, _, err := in.keptChanges("")
		return slices.DeleteFunc(changes, func(c *keptChange) bool {
			return c.RunID == runID || !c.madeBy(in.caller.Unreported, in.caller.State, root)
		}), err
	}
	if changes, err := owed(); len(changes) == 0 {
		return err
	}
	lock, err := in.lock(ctx, root)
	if err != nil {
		return err
	}
	defer lock.Close()
	changes, err := owed()
	for _, c := range changes {
		c.RunID = runID
		err = errors.Join(err, in.disk.RewriteRecord(c.path(intentFile), &c.intent))
	}
	return err
}
