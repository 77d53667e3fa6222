package install

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/install/guard"
	"saltbridge/saltbridge/install/journal"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/receipt"
)

// draft is one inspection's answer: the steps, and the receipts as they will be.
type draft struct {
	*disk.Inspector
	journal.Records
	in    *Installer
	steps []journal.Step
	// entries is how many paths a request wants.
	entries  int
	warnings []string
	// tops maps each directory that will be made to its step's Top.
	tops map[string]int
	// existing holds the directories known to exist.
	existing map[string]bool
	removed  map[string]bool
	// visited has each path as it was first seen, while there are any Releases.
	visited  map[string]place
	packages guard.Packages
	// originals are those that the receipts named before any step.
	originals map[string]*State
	// left and states are Outcome's.
	left   map[string]Reason
	states map[string]bool
}

func (in *Installer) newDraft(inspector *disk.Inspector) *draft {
	return &draft{
		Inspector: inspector, in: in,
		Records: journal.Records{
			Ledgers: map[string]*receipt.Ledger{}, Restamped: map[string]bool{},
			Recalled: map[string]string{}, Rescued: map[string]journal.Rescue{},
		},
		tops: map[string]int{}, existing: map[string]bool{}, removed: map[string]bool{},
		left: map[string]Reason{}, states: map[string]bool{}, originals: map[string]*State{},
	}
}

func (d *draft) warnf(format string, args ...any) {
	d.warnings = append(d.warnings, fmt.Sprintf(format, args...))
}

func (d *draft) ledger(dir string) (*receipt.Ledger, error) {
	if loaded := d.Ledgers[dir]; loaded != nil {
		return loaded, nil
	}
	loaded, err := d.in.store.ReadLedger(dir)
	if err != nil {
		return nil, err
	}
	loaded.Dir = dir
	if loaded.Damage != nil {
		d.warnf("%s", loaded.Loss())
	}
	for name, r := range loaded.Receipts {
		if r.Original != nil {
			d.originals[filepath.Join(dir, name)] = r.Original
		}
	}
	d.Ledgers[dir] = loaded
	return loaded, nil
}

// place is a path with what it holds and what is recorded of it; both may be nil.
type place struct {
	path    string
	now     *disk.Found
	receipt *receipt.Receipt
	ledger  *receipt.Ledger
}

func (p place) record(r *receipt.Receipt) { p.ledger.Set(p.path, r) }

// installed reports whether p still holds what an install wrote there, and so may replace.
func (p place) installed() bool {
	written := p.receipt != nil && !p.receipt.Adopted && p.receipt.SameContent(p.now.StateOrNil())
	return written && !guard.IsEssentialLink(p.path)
}

func (d *draft) visit(ctx context.Context, path string) (place, error) {
	ledger, err := d.ledger(filepath.Dir(path))
	if err != nil {
		return place{}, err
	}
	p := place{path: path, receipt: ledger.Get(path), ledger: ledger}
	if _, inNewDir := d.tops[filepath.Dir(path)]; !inNewDir {
		p.now, err = d.Look(ctx, path, p.receipt.Known())
	}
	if _, seen := d.visited[path]; d.visited != nil && !seen {
		d.visited[path] = p
	}
	return p, err
}

func (d *draft) add(p place, want *State, from journal.Content) {
	s := journal.Step{Path: p.path, Old: p.now.StateOrNil(), New: want, Top: len(d.steps), Receipt: p.receipt, Content: from}
	if p.now != nil {
		s.OldLinks = p.now.Links
	}
	if top, inNewDir := d.tops[filepath.Dir(p.path)]; inNewDir {
		s.Top = top
	}
	if s.Makes() && want.Is(Dir) {
		d.tops[p.path] = s.Top
	}
	if d.steps == nil && s.Makes() && want.Is(Dir) {
		d.steps = make([]journal.Step, 0, d.entries) // a new tree has a step for each
	}
	d.steps = append(d.steps, s)
}

func (d *draft) remove(p place) {
	d.add(p, nil, journal.Content{})
	d.removed[p.path] = true
}

// put adds the step that makes p hold want, and those for missing parents.
func (d *draft) put(ctx context.Context, p place, want *State, from journal.Content) error {
	if p.now.StateOrNil().Is(disk.Special) {
		return fault.Refused.Errorf("%s is a device, pipe or socket; remove it, or install elsewhere", p.path)
	}
	if p.now.StateOrNil().Is(Dir) && !want.Is(Dir) {
		emptied, err := d.emptied(p.path)
		if err != nil {
			return err
		}
		if !emptied {
			return fault.Refused.Errorf("%s is a directory that holds other files, where a %s is wanted", p.path, want.Kind)
		}
	}
	if err := d.ensureDir(ctx, filepath.Dir(p.path)); err != nil {
		return err
	}
	d.add(p, want, from)
	return nil
}

func (d *draft) ensureDir(ctx context.Context, dir string) error {
	if _, made := d.tops[dir]; made || d.existing[dir] {
		return nil
	}
	stat, err := disk.Lstat(dir)
	switch {
	case err != nil:
		return err
	case stat == nil:
		return d.makeParent(ctx, dir)
	case disk.Describe(stat).Kind != Dir:
		return fault.Refused.Errorf("%s is not a directory", dir)
	}
	d.existing[dir] = true
	return nil
}

func (d *draft) makeParent(ctx context.Context, dir string) error {
	want := &State{Kind: Dir, Mode: 0o755, UID: os.Geteuid(), GID: os.Getegid()}
	ledger, err := d.ledger(filepath.Dir(dir))
	if err != nil {
		return err
	}
	if ledger.Get(dir) == nil {
		ledger.Set(dir, receipt.OfMadeDir(want))
	}
	return d.put(ctx, place{path: dir}, want, journal.Content{})
}

// emptied reports whether the steps so far leave a directory empty.
func (d *draft) emptied(dir string) (bool, error) {
	names, err := disk.List(dir)
	return !slices.ContainsFunc(names, func(name string) bool { return !d.removed[filepath.Join(dir, name)] }), err
}

func (d *draft) sameSteps(other *draft) bool {
	return slices.EqualFunc(d.steps, other.steps, func(a, b journal.Step) bool {
		return a.Path == b.Path && a.Top == b.Top && a.Old.Equal(b.Old) && a.New.Equal(b.New) && a.Origin.Equal(b.Origin)
	})
}

func (d *draft) outcome(changes []Change) Outcome {
	return Outcome{Changes: changes, Warnings: d.warnings, Left: d.left, States: sortedKeys(d.states)}
}

// changes spells paths from the destination as it was written.
func (d *draft) changes(written, resolved string) (changes []Change) {
	parents := map[string]bool{}
	for i := range d.steps {
		parents[filepath.Dir(d.steps[i].Path)] = true
	}
	changes = slices.Grow(changes, len(d.steps))
	for i := range d.steps {
		s := &d.steps[i]
		if implied := parents[s.Path] && (s.Old == nil || s.New == nil); implied {
			continue
		}
		path := s.Path
		if written != resolved && disk.Within(path, resolved) {
			path = filepath.Join(written, path[len(resolved):])
		}
		changes = append(changes, Change{Path: path, Old: s.Old, New: s.New, Origin: s.Origin})
	}
	slices.SortFunc(changes, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	return changes
}
