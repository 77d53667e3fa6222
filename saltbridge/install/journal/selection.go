package journal

import (
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
)

// Scope is the path that a rollback names, resolved and as it was written.
type Scope struct{ Path, Written string }

func (i *Intent) scope() Scope { return Scope{Path: i.Destination, Written: i.Written} }

// holds reports whether the change's destination is at or below the scope.
func (s Scope) holds(c *KeptChange) bool {
	return disk.Within(c.Destination, s.Path) || s.Written != "" && disk.Within(c.Written, s.Written)
}

// Covers reports whether a rollback of the scope takes back the change's step at a path.
func (s Scope) Covers(c *KeptChange, path string) bool {
	return s.holds(c) || disk.Within(path, s.Path)
}

// touches reports whether the change did more in the scope than repair it.
func (s Scope) touches(c *KeptChange) bool {
	if s.holds(c) || c.Damage != nil && disk.Within(s.Path, c.Destination) {
		return true
	}
	return slices.ContainsFunc(c.Steps, func(one Step) bool { return disk.Within(one.Path, s.Path) && !one.Repairs() })
}

// Selection is the changes that one rollback takes back, oldest first.
type Selection struct {
	Scope
	Changes []*KeptChange
	// Damaged are damaged changes that may have been the run's too.
	Damaged []error
}

// SelectChanges finds what a run changed at and below a path, or without a
// run, the last release there.
func (st *Store) SelectChanges(at Scope, runID string) (Selection, error) {
	// A link to a directory stands for that directory, unless it was itself installed.
	target, err := disk.Resolve(at.Path)
	if err != nil {
		target = at.Path
	}
	near, err := st.changesNear(at, Scope{Path: target})
	if err != nil {
		return Selection{}, err
	}
	if !slices.ContainsFunc(near, func(c *KeptChange) bool { return (runID == "" || c.RunID == runID) && c.hasStep(at.Path) }) {
		at.Path = target
	}
	near = slices.DeleteFunc(near, func(c *KeptChange) bool { return !at.touches(c) })
	if len(near) == 0 {
		return Selection{}, fault.NoChange
	}
	if runID == "" {
		return Selection{Scope: at, Changes: at.lastRelease(near)}, nil
	}
	chosen := Selection{Scope: at}
	for i, c := range near {
		unknownRun := c.Damage != nil && c.Format == 0
		switch {
		case c.RunID == runID, unknownRun && (len(chosen.Changes) > 0 || i == len(near)-1):
			chosen.Changes = append(chosen.Changes, c)
		case unknownRun:
			chosen.Damaged = append(chosen.Damaged, c.Damage)
		}
	}
	if len(chosen.Changes) == 0 {
		return Selection{}, fault.OtherRun
	}
	return chosen, nil
}

// changesNear loads the changes whose destinations hold a scope, or lie in it.
func (st *Store) changesNear(scopes ...Scope) (near []*KeptChange, err error) {
	changes, _, err := st.keptChanges("")
	if err != nil {
		return nil, err
	}
	for _, c := range changes {
		if c.Damage != nil {
			if steps, _, _ := readJournal(c.path(journalFile)); len(steps) > 0 {
				c.findDestination(steps[len(steps)-1].Path)
			}
			c.findDestination(scopes[0].Path)
		}
		related := func(s Scope) bool { return s.holds(c) || disk.Within(s.Path, c.Destination) }
		if c.Destination == "" || !slices.ContainsFunc(scopes, related) {
			continue
		}
		if err := c.Load(); err != nil {
			return nil, err
		}
		near = append(near, c)
	}
	return near, nil
}

func (c *KeptChange) hasStep(path string) bool {
	return slices.ContainsFunc(c.Steps, func(s Step) bool { return s.Path == path })
}

// lastRelease chooses among the changes that touch the scope. It begins with
// the newest, and all else of its run. If that lies below the scope, it adds
// the last change of the scope itself, and of each other destination that was
// changed outside a run since the last run.
func (s Scope) lastRelease(changes []*KeptChange) []*KeptChange {
	withItsRun := func(c *KeptChange) []*KeptChange {
		return slices.DeleteFunc(slices.Clone(changes), func(other *KeptChange) bool {
			return other != c && (c.RunID == "" || other.RunID != c.RunID)
		})
	}
	newest := changes[len(changes)-1]
	chosen := withItsRun(newest)
	if disk.Within(s.Path, newest.Destination) || newest.Uninstalls {
		return chosen
	}
	seen, sinceLastRun := map[string]bool{}, true
	for _, c := range slices.Backward(changes) {
		isLast, isScope := !seen[c.Destination], c.Destination == s.Path
		seen[c.Destination], sinceLastRun = true, sinceLastRun && c.RunID == ""
		belongs := isLast && !c.Uninstalls && (isScope || sinceLastRun && s.holds(c))
		// What was there before an upgrade is not removed along with it.
		precedesUpgrade := !c.replacesAnything() && slices.ContainsFunc(chosen, (*KeptChange).replacesAnything)
		if !belongs || precedesUpgrade || slices.Contains(chosen, c) {
			continue
		}
		overwritten := slices.ContainsFunc(chosen, func(later *KeptChange) bool { return later.overlaps(c.Steps) })
		if !overwritten {
			chosen = append(chosen, withItsRun(c)...)
		} else if isScope {
			// The rollback then refuses, and names the file.
			return withItsRun(c)
		}
	}
	slices.SortFunc(chosen, oldestFirst)
	return slices.Compact(chosen)
}

// FolderNames is Intent.Reverts or Intent.Forgets.
func FolderNames(changes []*KeptChange) (names []string) {
	for _, c := range changes {
		names = append(names, filepath.Base(c.folder))
	}
	return names
}

// Same is false once another install or rollback has come in between.
func (s *Selection) Same(other Selection) bool {
	return s.Scope == other.Scope && slices.EqualFunc(s.Changes, other.Changes, func(a, b *KeptChange) bool {
		return a.ID == b.ID && len(a.Undone) == len(b.Undone)
	})
}
