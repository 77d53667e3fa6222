package history

import (
	"errors"
	"maps"
	"slices"
	"time"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/receipt"
)

// Install records a call. change has each path that the call wants or gave up.
// found has those of them that were installed before they joined the release.
func (r *Release) Install(call Part, change, found Files, now time.Time) error {
	if err := r.backdate(call, found, now); err != nil {
		return err
	}
	current := r.Current()
	files, err := r.Files(current)
	if err != nil && !errors.Is(err, fault.Corrupt) {
		return err
	}
	at := current.partOf(&call, files, change)
	r.noteContents(change)
	if at >= 0 && call.State == "" && call.Owner == current.Parts[at].Owner {
		call.State, call.ByHand = current.Parts[at].State, current.Parts[at].ByHand
	}
	if at >= 0 && !files.alteredBy(change) && (call.Label == "" || call.Label == current.Parts[at].Label) {
		r.Changed = current.confirm(&call, at, now) || r.Changed
		return nil
	}
	if at < 0 && current != nil && !files.alteredBy(change) && len(files) > 0 {
		return nil // it repairs some files of a part
	}
	if current == nil || !current.joins(&call, at, now) {
		current = r.begin(now)
	}
	call.Turn, current.Time, current.RunID = changed, now, call.RunID
	if at < 0 {
		current.Parts = append(current.Parts, call)
	} else {
		current.Parts[at] = call
	}
	r.setFiles(current, files.With(change))
	return nil
}

// partOf finds the part that a call replaces, or returns -1. Owners do not tell,
// since a state may be renamed, and calls by hand share a directory's owner.
func (v *Revision) partOf(call *Part, files, change Files) int {
	if v == nil {
		return -1
	}
	touched := Files{}
	for path := range change {
		touched[path] = files[path]
	}
	sameSource := func(a, b receipt.Origin) bool { return a.Source == b.Source && a.Repository() == b.Repository() }
	for _, matches := range []func(Part) bool{
		func(p Part) bool { return p.Owner == call.Owner && p.Turn == "" && p.hasAnyOf(touched) },
		func(p Part) bool { return p.Owner == call.Owner && p.hasAnyOf(touched) },
		func(p Part) bool { return p.hasAnyOf(touched) && !p.hasAnyOf(files.With(change)) },
		func(p Part) bool {
			return p.Owner == call.Owner && p.anyPair(call, sameSource) && p.hasOtherVersionOf(call)
		},
	} {
		if at := slices.IndexFunc(v.Parts, func(p Part) bool { return p.Destination == call.Destination && matches(p) }); at >= 0 {
			return at
		}
	}
	return -1
}

// backdate adds files that were there all along to each revision, so that going
// back restores them. For a new name they are the first revision.
func (r *Release) backdate(call Part, found Files, now time.Time) error {
	if len(found) == 0 {
		return nil
	}
	if r.Current() == nil {
		r.begin(now)
	}
	r.noteContents(found)
	for _, v := range r.Revisions {
		files, err := r.Files(v)
		switch {
		case errors.Is(err, fault.Corrupt) && v != r.Current():
			continue
		case err != nil && !errors.Is(err, fault.Corrupt):
			return err
		}
		v.Parts = append(v.Parts, partsOf(found, call)...)
		r.setFiles(v, found.With(files))
	}
	return nil
}

// partsOf describes found files as the calls that must have installed them.
func partsOf(found Files, call Part) (parts []Part) {
	origins := map[string][]receipt.Origin{}
	for _, path := range slices.Sorted(maps.Keys(found)) {
		for _, claim := range found[path].Claims {
			if found[path].Kind != disk.Dir && !slices.Contains(origins[claim.Owner], claim.Origin) {
				origins[claim.Owner] = append(origins[claim.Owner], claim.Origin)
			}
		}
	}
	for _, owner := range slices.Sorted(maps.Keys(origins)) {
		part := Part{Destination: call.Destination, Owner: owner, Origins: origins[owner], Mounts: call.Mounts}
		if owner == call.Owner {
			part.State = call.State
		}
		if slices.Equal(part.Origins, call.Origins) {
			part.Label = call.Label
		}
		parts = append(parts, part)
	}
	return parts
}

// Disown takes paths that have moved to another release out of each revision.
func (r *Release) Disown(paths Files) error {
	for _, v := range r.Revisions {
		files, err := r.Files(v)
		if err == nil {
			r.setFiles(v, files.With(paths))
		} else if !errors.Is(err, fault.Corrupt) {
			return err
		}
	}
	if r.Current().Uninstalled() {
		r.Revisions = nil
	}
	return nil
}

// Uninstall records removals. After the last, only the revision that a rollback
// would bring back is kept.
func (r *Release) Uninstall(change Files, runID string, now time.Time) error {
	current := r.Current()
	files, err := r.Files(current)
	if err != nil || !files.alteredBy(change) {
		return err
	}
	if runID == "" || runID != current.RunID {
		current = r.begin(now)
	}
	current.Time, current.RunID = now, runID
	r.setFiles(current, files.With(change))
	if current.Uninstalled() {
		r.Revisions = slices.DeleteFunc(r.Revisions, func(v *Revision) bool { return v != current && v.Number != current.Previous })
	}
	return nil
}

// Revert records the rollback of a path. That may leave a mix of two revisions,
// which is then a revision of its own.
func (r *Release) Revert(change Files, now time.Time) error {
	from := r.Current()
	files, err := r.Files(from)
	if err != nil || !files.alteredBy(change) {
		return err
	}
	files = files.With(change)
	r.noteContents(change)
	for _, v := range slices.Backward(r.Revisions) {
		if kept, err := r.Files(v); err == nil && len(kept) == len(files) && !kept.alteredBy(files) {
			r.GoTo(v, now)
			return nil
		}
	}
	previous := r.Numbered(from.Previous)
	mix := r.begin(now)
	from.RolledBack, mix.Previous = true, from.Previous
	if previous != nil {
		for _, part := range previous.Parts {
			if part.hasAnyOf(change) {
				mix.Parts = append(mix.Parts, part)
			}
		}
	}
	mix.close()
	r.setFiles(mix, files)
	return nil
}

// Includes reports whether an owner has, or had, a part that holds the path.
func (r *Release) Includes(owner, path string) bool {
	return slices.ContainsFunc(r.Revisions, func(v *Revision) bool { return v.PartAt(owner, path) != nil })
}

// PartAt returns the owner's deepest part that holds the path, or nil.
func (v *Revision) PartAt(owner, path string) (deepest *Part) {
	for i := range v.Parts {
		p := &v.Parts[i]
		if p.Owner == owner && disk.Within(path, p.Destination) && (deepest == nil || len(p.Destination) > len(deepest.Destination)) {
			deepest = p
		}
	}
	return deepest
}

// PartsAt returns the current parts that have the destination.
func (r *Release) PartsAt(destination string) []Part {
	if r.Current() == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(r.Current().Parts), func(p Part) bool { return p.Destination != destination })
}

// Overlaps reports whether a change at or below the path could concern the release.
func (r *Release) Overlaps(path string) bool {
	related := func(p Part) bool { return disk.Within(p.Destination, path) || disk.Within(path, p.Destination) }
	return slices.ContainsFunc(r.Revisions, func(v *Revision) bool { return slices.ContainsFunc(v.Parts, related) })
}
