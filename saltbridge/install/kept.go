package install

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
)

// undonePrefix marks, in a kept folder, the intent of each rollback that took
// some of the change back.
const undonePrefix = "undone-"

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

// changesWhere loads the kept changes whose intents meet a condition.
func (in *Installer) changesWhere(meets func(*keptChange) bool) ([]*keptChange, error) {
	changes, _, err := in.keptChanges("")
	changes = slices.DeleteFunc(changes, func(c *keptChange) bool { return c.damage != nil || !meets(c) })
	for _, c := range changes {
		err = errors.Join(err, c.load())
	}
	return changes, err
}

func (c *keptChange) time() time.Time { return time.Unix(0, timeOfID(c.ID)) }

// stateID is the Salt state that made the change, if one did. An intent that
// names a run but no state has the state's ID as its owner, by default.
func (c *keptChange) stateID() string {
	if c.RunID == "" {
		return c.State
	}
	return cmp.Or(c.State, c.Owner)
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
