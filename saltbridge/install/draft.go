package install

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/install/guard"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/history"
	"saltbridge/saltbridge/install/receipt"
)

// step changes one resolved path. Steps run in order: removals, deepest first,
// then the rest, parents first.
type step struct {
	Path string `json:"path"`
	Old  *State `json:"old,omitempty"`
	New  *State `json:"new,omitempty"`
	// Top is the step whose rename puts New in place: this one, or the one that
	// makes the highest new directory above it.
	Top int `json:"top"`
	// Staged identifies the inode that was made for New.
	Staged disk.Stamp `json:"staged,omitzero"`
	// Receipt is the one from before the step.
	Receipt *receipt.Receipt `json:"receipt,omitempty"`

	content
	oldLinks uint64
}

// content is where a new file's bytes come from.
type content struct {
	open func(context.Context) (io.ReadCloser, error)
	// kept, if set, is a verified copy that may be linked instead.
	kept   string
	origin *Origin
}

// adjusts is true when only a directory's mode or owner changes.
func (s *step) adjusts() bool { return s.Old.Is(Dir) && s.New.Is(Dir) }

// makes is true when the step needs a new inode.
func (s *step) makes() bool { return s.New != nil && !s.adjusts() }

// swaps is true when one rename does it, so that the path is never missing.
func (s *step) swaps() bool {
	return s.Old != nil && s.New != nil && !s.Old.Is(Dir) && !s.New.Is(Dir)
}

// draft is one inspection's answer: the steps, and the receipts as they will be.
type draft struct {
	*disk.Inspector
	in    *Installer
	steps []step
	// entries is how many paths a request wants.
	entries  int
	ledgers  map[string]*receipt.Ledger
	warnings []string
	// tops maps each directory that will be made to its step's Top.
	tops map[string]int
	// existing holds the directories known to exist.
	existing map[string]bool
	removed  map[string]bool
	// restamped holds files that get a new stamp without being written, and
	// their directories. Whoever wrote them may not have synced them.
	restamped map[string]bool
	// releases are those that the draft may change. While there are any, visited
	// has each path as it was first seen.
	releases []*history.Release
	visited  map[string]place
	// recalled maps paths to the kept copies that are to become their originals.
	recalled map[string]string
	packages guard.Packages
	// left and states are Outcome's.
	left   map[string]Reason
	states map[string]bool
}

func (in *Installer) newDraft(inspector *disk.Inspector) *draft {
	return &draft{
		Inspector: inspector, in: in,
		ledgers: map[string]*receipt.Ledger{}, tops: map[string]int{}, existing: map[string]bool{}, removed: map[string]bool{},
		restamped: map[string]bool{}, recalled: map[string]string{}, left: map[string]Reason{}, states: map[string]bool{},
	}
}

func (d *draft) warnf(format string, args ...any) {
	d.warnings = append(d.warnings, fmt.Sprintf(format, args...))
}

func (d *draft) ledger(dir string) (*receipt.Ledger, error) {
	if loaded := d.ledgers[dir]; loaded != nil {
		return loaded, nil
	}
	loaded, err := receipt.ReadLedger(d.in.path(receiptsDir, key(dir)))
	if err != nil {
		return nil, err
	}
	loaded.Dir = dir
	if loaded.Damage != nil {
		d.warnf("%s", loaded.Loss())
	}
	d.ledgers[dir] = loaded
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

// receiptAfter is the receipt that the draft so far gives a path.
func (d *draft) receiptAfter(path string) *receipt.Receipt {
	if ledger := d.ledgers[filepath.Dir(path)]; ledger != nil {
		return ledger.Get(path)
	}
	return nil
}

func (d *draft) add(p place, want *State, from content) {
	s := step{Path: p.path, Old: p.now.StateOrNil(), New: want, Top: len(d.steps), Receipt: p.receipt, content: from}
	if p.now != nil {
		s.oldLinks = p.now.Links
	}
	if top, inNewDir := d.tops[filepath.Dir(p.path)]; inNewDir {
		s.Top = top
	}
	if s.makes() && want.Is(Dir) {
		d.tops[p.path] = s.Top
	}
	if d.steps == nil && s.makes() && want.Is(Dir) {
		d.steps = make([]step, 0, d.entries) // a new tree has a step for each
	}
	d.steps = append(d.steps, s)
}

func (d *draft) remove(p place) {
	d.add(p, nil, content{})
	d.removed[p.path] = true
}

// put adds the step that makes p hold want, and those for missing parents.
func (d *draft) put(ctx context.Context, p place, want *State, from content) error {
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
	return d.put(ctx, place{path: dir}, want, content{})
}

// emptied reports whether the steps so far leave a directory empty.
func (d *draft) emptied(dir string) (bool, error) {
	names, err := disk.List(dir)
	return !slices.ContainsFunc(names, func(name string) bool { return !d.removed[filepath.Join(dir, name)] }), err
}

func (d *draft) changedLedgers() []*receipt.Ledger {
	var changed []*receipt.Ledger
	for _, ledger := range d.ledgers {
		if ledger.Changed {
			changed = append(changed, ledger)
		}
	}
	slices.SortFunc(changed, func(a, b *receipt.Ledger) int { return strings.Compare(a.Dir, b.Dir) })
	return changed
}

func (d *draft) sameSteps(other *draft) bool {
	return slices.EqualFunc(d.steps, other.steps, func(a, b step) bool {
		return a.Path == b.Path && a.Top == b.Top && a.Old.Equal(b.Old) && a.New.Equal(b.New)
	})
}

// outcome spells paths from the destination as it was written.
func (d *draft) outcome(written, resolved string) Outcome {
	parents := map[string]bool{}
	for i := range d.steps {
		parents[filepath.Dir(d.steps[i].Path)] = true
	}
	outcome := Outcome{Warnings: d.warnings, Left: d.left, States: sortedKeys(d.states)}
	for i := range d.steps {
		s := &d.steps[i]
		if implied := parents[s.Path] && (s.Old == nil || s.New == nil); implied {
			continue
		}
		path := s.Path
		if disk.Within(path, resolved) {
			path = filepath.Join(written, path[len(resolved):])
		}
		outcome.Changes = append(outcome.Changes, Change{Path: path, Old: s.Old, New: s.New, Origin: s.origin})
	}
	slices.SortFunc(outcome.Changes, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	return outcome
}
