package journal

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

// KeptChange is a committed transaction that can be taken back. Its folder is
// named HASH-ID, or HASH alone, after its destination.
type KeptChange struct {
	Intent
	folder string
	// Damage, if set, says which of its records cannot be read.
	Damage error

	// Load fills in the rest.
	Steps []Step
	// Undone are the scopes of the rollbacks so far.
	Undone []Scope
}

// keptChanges reads the intents in the folders whose names have the prefix,
// oldest first. It also returns the folders that a removal left half gone.
func (st *Store) keptChanges(prefix string) (changes []*KeptChange, litter []string, err error) {
	names, err := disk.List(st.path(keptDir))
	if err != nil {
		return nil, nil, err
	}
	for _, name := range names {
		if !strings.HasPrefix(name, prefix) {
			continue
		}
		c := &KeptChange{folder: st.path(keptDir, name)}
		switch found, err := disk.ReadRecord(c.path(intentFile), &c.Intent); {
		case errors.Is(err, fault.Corrupt):
			_, id, _ := strings.Cut(name, "-")
			c.Intent, c.Damage = Intent{ID: id}, err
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

// ChangesWhere loads the kept changes whose intents meet a condition.
func (st *Store) ChangesWhere(meets func(*KeptChange) bool) ([]*KeptChange, error) {
	changes, _, err := st.keptChanges("")
	changes = slices.DeleteFunc(changes, func(c *KeptChange) bool { return c.Damage != nil || !meets(c) })
	for _, c := range changes {
		err = errors.Join(err, c.Load())
	}
	return changes, err
}

func (c *KeptChange) time() time.Time { return time.Unix(0, timeOfID(c.ID)) }

// StateID is the Salt state that made the change, if one did. An intent that
// names a run but no state has the state's ID as its owner, by default.
func (c *KeptChange) StateID() string {
	if c.RunID == "" {
		return c.State
	}
	return cmp.Or(c.State, c.Owner)
}

func oldestFirst(a, b *KeptChange) int { return cmp.Compare(a.ID, b.ID) }

func (c *KeptChange) path(name string) string { return filepath.Join(c.folder, name) }

// Load reads the journal, and what was taken back of it.
func (c *KeptChange) Load() error {
	steps, found, err := readJournal(c.path(journalFile))
	switch {
	case errors.Is(err, fault.Corrupt):
		c.Damage = err
	case err != nil:
		return err
	case !found:
		c.Damage = fault.Corrupt.Errorf("%s is missing", c.path(journalFile))
	}
	c.Steps, c.Undone = steps, nil
	names, err := disk.List(c.folder)
	for _, name := range names {
		if !strings.HasPrefix(name, undonePrefix) {
			continue
		}
		// Without a damaged one, the next rollback finds those paths already restored.
		var rollback Intent
		if found, _ := disk.ReadRecord(c.path(name), &rollback); found {
			c.Undone = append(c.Undone, rollback.scope())
		}
	}
	return err
}

// findDestination serves a change whose intent is lost: the destination is the
// path, or the parent of it, whose hash names the folder.
func (c *KeptChange) findDestination(path string) {
	for ; c.Destination == "" && path != "/"; path = filepath.Dir(path) {
		if strings.HasPrefix(filepath.Base(c.folder), key(path)) {
			c.Destination = path
		}
	}
}

// IsUndone reports whether a rollback has taken back the step at a path.
func (c *KeptChange) IsUndone(path string) bool {
	return slices.ContainsFunc(c.Undone, func(s Scope) bool { return s.Covers(c, path) })
}

// replacesAnything is false for a first install.
func (c *KeptChange) replacesAnything() bool {
	return c.Damage != nil || slices.ContainsFunc(c.Steps, func(s Step) bool { return s.Old != nil && !s.Repairs() })
}

// overlaps reports whether the steps touch a file or link that the change
// still has to take back.
func (c *KeptChange) overlaps(steps []Step) bool {
	paths := make(map[string]bool, len(steps))
	for i := range steps {
		paths[steps[i].Path] = !steps[i].New.Is(disk.Dir) && !steps[i].Repairs()
	}
	return slices.ContainsFunc(c.Steps, func(s Step) bool { return paths[s.Path] && !c.IsUndone(s.Path) })
}

// PredatesOriginals is true for a change whose folder has no ID. Its receipts name no originals.
func (c *KeptChange) PredatesOriginals() bool { return !strings.Contains(filepath.Base(c.folder), "-") }

// CopyPath is where the file that step i replaced is kept.
func (c *KeptChange) CopyPath(i int) string { return c.path(keptName(i)) }

// ChangeWithoutID returns the destination's change that predates originals, if one can be read.
func (st *Store) ChangeWithoutID(destination string) (c *KeptChange, found bool) {
	c = &KeptChange{folder: st.path(keptDir, key(destination))}
	found, _ = disk.ReadRecord(c.path(intentFile), &c.Intent)
	return c, found
}
