package install

import (
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
)

// scope is the path that a rollback names, resolved and as it was written.
type scope struct{ path, written string }

func (i *intent) scope() scope { return scope{path: i.Destination, written: i.Written} }

// holds reports whether the change's destination is at or below the scope.
func (s scope) holds(c *keptChange) bool {
	return disk.Within(c.Destination, s.path) || s.written != "" && disk.Within(c.Written, s.written)
}

// covers reports whether a rollback of the scope takes back the change's step at a path.
func (s scope) covers(c *keptChange, path string) bool {
	return s.holds(c) || disk.Within(path, s.path)
}

// touches reports whether the change did more in the scope than repair it.
func (s scope) touches(c *keptChange) bool {
	if s.holds(c) || c.damage != nil && disk.Within(s.path, c.Destination) {
		return true
	}
	return slices.ContainsFunc(c.steps, func(one step) bool { return disk.Within(one.Path, s.path) && !one.repairs() })
}

// selection is the changes that one rollback takes back, oldest first.
type selection struct {
	scope
	changes []*keptChange
	// damaged are damaged changes that may have been the run's too.
	damaged []error
}

// selectChanges finds what a run changed at and below a path, or without a
// run, the last release there.
func (in *Installer) selectChanges(at scope, runID string) (selection, error) {
	// A link to a directory stands for that directory, unless it was itself installed.
	target, err := disk.Resolve(at.path)
	if err != nil {
		target = at.path
	}
	near, err := in.changesNear(at, scope{path: target})
	if err != nil {
		return selection{}, err
	}
	if !slices.ContainsFunc(near, func(c *keptChange) bool { return (runID == "" || c.RunID == runID) && c.hasStep(at.path) }) {
		at.path = target
	}
	near = slices.DeleteFunc(near, func(c *keptChange) bool { return !at.touches(c) })
	if len(near) == 0 {
		return selection{}, fault.NoChange
	}
	if runID == "" {
		return selection{scope: at, changes: at.lastRelease(near)}, nil
	}
	chosen := selection{scope: at}
	for i, c := range near {
		unknownRun := c.damage != nil && c.Format == 0
		switch {
		case c.RunID == runID, unknownRun && (len(chosen.changes) > 0 || i == len(near)-1):
			chosen.changes = append(chosen.changes, c)
		case unknownRun:
			chosen.damaged = append(chosen.damaged, c.damage)
		}
	}
	if len(chosen.changes) == 0 {
		return selection{}, fault.OtherRun
	}
	return chosen, nil
}

// changesNear loads the changes whose destinations hold a scope, or lie in it.
func (in *Installer) changesNear(scopes ...scope) (near []*keptChange, err error) {
	changes, _, err := in.keptChanges("")
	if err != nil {
		return nil, err
	}
	for _, c := range changes {
		if c.damage != nil {
			if steps, _, _ := readJournal(c.path(journalFile)); len(steps) > 0 {
				c.findDestination(steps[len(steps)-1].Path)
			}
			c.findDestination(scopes[0].path)
		}
		related := func(s scope) bool { return s.holds(c) || disk.Within(s.path, c.Destination) }
		if c.Destination == "" || !slices.ContainsFunc(scopes, related) {
			continue
		}
		if err := c.load(); err != nil {
			return nil, err
		}
		near = append(near, c)
	}
	return near, nil
}

func (c *keptChange) hasStep(path string) bool {
	return slices.ContainsFunc(c.steps, func(s step) bool { return s.Path == path })
}

// lastRelease chooses among the changes that touch the scope. It begins with
// the newest, and all else of its run. If that lies below the scope, it adds
// the last change of the scope itself, and of each other destination that was
// changed outside a run since the last run.
func (s scope) lastRelease(changes []*keptChange) []*keptChange {
	withItsRun := func(c *keptChange) []*keptChange {
		return slices.DeleteFunc(slices.Clone(changes), func(other *keptChange) bool {
			return other != c && (c.RunID == "" || other.RunID != c.RunID)
		})
	}
	newest := changes[len(changes)-1]
	chosen := withItsRun(newest)
	if disk.Within(s.path, newest.Destination) || newest.Uninstalls {
		return chosen
	}
	seen, sinceLastRun := map[string]bool{}, true
	for _, c := range slices.Backward(changes) {
		isLast, isScope := !seen[c.Destination], c.Destination == s.path
		seen[c.Destination], sinceLastRun = true, sinceLastRun && c.RunID == ""
		belongs := isLast && !c.Uninstalls && (isScope || sinceLastRun && s.holds(c))
		// What was there before an upgrade is not removed along with it.
		precedesUpgrade := !c.replacesAnything() && slices.ContainsFunc(chosen, (*keptChange).replacesAnything)
		if !belongs || precedesUpgrade || slices.Contains(chosen, c) {
			continue
		}
		overwritten := slices.ContainsFunc(chosen, func(later *keptChange) bool { return later.overlaps(c.steps) })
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

// folderNames is intent.Reverts or intent.Forgets.
func folderNames(changes []*keptChange) (names []string) {
	for _, c := range changes {
		names = append(names, filepath.Base(c.folder))
	}
	return names
}

// same is false once another install or rollback has come in between.
func (s *selection) same(other selection) bool {
	return s.scope == other.scope && slices.EqualFunc(s.changes, other.changes, func(a, b *keptChange) bool {
		return a.ID == b.ID && len(a.undone) == len(b.undone)
	})
}
