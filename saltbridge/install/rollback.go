package install

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

var (
	// ErrNoChange means that the destination has no change to take back.
	ErrNoChange = errors.New("no change is recorded")
	// ErrOtherRun means that the last change belongs to another run.
	ErrOtherRun = errors.New("the last change was not made in this run")
)

// PlanRollback plans to take back the last change to a destination, from the
// kept copies. A rollback is not itself a change that can be taken back. With
// a runID, only a change made with that RunID counts.
func (in *Installer) PlanRollback(ctx context.Context, destination, runID string) (*Plan, error) {
	root, err := in.resolveDestination(destination)
	if err != nil {
		return nil, err
	}
	r := reversal{folder: in.path(keptDir, key(root)), verified: map[int]bool{}}
	if r.intent, err = r.readIntent(); err != nil {
		return nil, err
	}
	if runID != "" && runID != r.RunID {
		return nil, ErrOtherRun
	}
	var found bool
	if r.steps, found, err = readJournal(filepath.Join(r.folder, journalFile)); err != nil {
		return nil, err
	} else if !found {
		return nil, failf(ErrCorrupt, "the journal of the last change is missing from %s", r.folder)
	}
	plan := &Plan{in: in, written: destination, intent: intent{Destination: root, Undoes: r.ID}, fill: r.fill}
	return plan, plan.inspect(ctx)
}

// reversal drafts the way back from a recorded change.
type reversal struct {
	intent
	folder   string
	steps    []step
	verified map[int]bool
}

func (r *reversal) readIntent() (intent, error) {
	var recorded intent
	found, err := readRecord(filepath.Join(r.folder, intentFile), &recorded)
	if err == nil && !found {
		err = ErrNoChange
	}
	return recorded, err
}

func (r *reversal) fill(ctx context.Context, d *draft) error {
	if last, err := r.readIntent(); err != nil || last.ID != r.ID {
		return errors.Join(err, failf(ErrConflict, "%s was changed again meanwhile", r.Destination))
	}
	var restored []int
	for i, s := range slices.Backward(r.steps) {
		if s.Old != nil {
			restored = append(restored, i)
			continue
		}
		p, err := d.visit(ctx, s.Path)
		if err == nil {
			err = d.withdraw(p, r.Owner, s.New)
		}
		if err != nil {
			return err
		}
	}
	// Shorter paths first puts each directory before what it holds.
	slices.SortStableFunc(restored, func(a, b int) int { return len(r.steps[a].Path) - len(r.steps[b].Path) })
	for _, i := range restored {
		if err := r.restore(ctx, d, i); err != nil {
			return err
		}
	}
	return nil
}

func (r *reversal) restore(ctx context.Context, d *draft, i int) error {
	s := &r.steps[i]
	p, err := d.visit(ctx, s.Path)
	if err != nil {
		return err
	}
	now := p.now.state()
	if now.equal(s.Old) {
		p.record(s.Receipt)
		return nil
	}
	if others := p.receipt.others(r.Owner); len(others) > 0 && !p.receipt.sameContent(s.New) && !p.receipt.sameContent(s.Old) {
		return failf(ErrConflict, "%s has since been installed by %q", s.Path, others[0].Owner)
	}
	if now != nil && !now.sameContent(s.New) && !now.sameContent(s.Old) {
		d.warnf("%s was changed after it was installed; that version is not kept", s.Path)
	}
	from, err := r.keptContent(ctx, i)
	if err != nil {
		return err
	}
	p.record(s.Receipt)
	return d.put(ctx, p, s.Old, from)
}

// keptContent hashes a kept copy once: whoever had the file open when it was
// replaced could still write to it.
func (r *reversal) keptContent(ctx context.Context, i int) (content, error) {
	s := &r.steps[i]
	var from content
	if s.Receipt != nil && s.Receipt.sameContent(s.Old) && len(s.Receipt.Claims) > 0 {
		from.origin = &s.Receipt.Claims[0].Origin
	}
	if !s.Old.is(File) {
		return from, nil
	}
	path := filepath.Join(r.folder, keptName(i))
	if !r.verified[i] {
		kept, err := readFile(ctx, path)
		if ignoreAbsent(err) != nil {
			return from, err
		}
		if !kept.state().sameContent(s.Old) {
			return from, failf(ErrCorrupt, "the kept copy of %s is missing or damaged", s.Path)
		}
		r.verified[i] = true
	}
	from.kept = path
	from.open = func(context.Context) (io.ReadCloser, error) { return open(path, unix.O_RDONLY) }
	return from, nil
}
