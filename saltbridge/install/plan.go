package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/history"
	"saltbridge/saltbridge/install/journal"
)

// Plan is what an install or a rollback would do.
type Plan struct {
	Outcome

	in      *Installer
	written string
	intent  journal.Intent
	// fill inspects the host. It runs again under the lock.
	fill  func(context.Context, *draft) error
	draft *draft
}

// Hooks tell Apply's caller what happens. Any may be nil.
type Hooks struct {
	// Begin is called before anything is written, and again if the plan has to
	// be made anew. After a crash, Installer.Committed says of the latest id
	// whether it took effect.
	Begin func(id string) error
	// Staged gives that id's outcome before any destination changes. For many
	// small files, it runs while the disk syncs them.
	Staged func(id string, outcome Outcome) error
	// Progress counts bytes. It is called from several goroutines.
	Progress func(done, total int64)
}

func (p *Plan) inspect(ctx context.Context) error {
	d, err := p.redraft(ctx, disk.NewInspector())
	if err != nil {
		return err
	}
	p.adopt(d)
	return d.checkSteps()
}

func (p *Plan) redraft(ctx context.Context, inspector *disk.Inspector) (*draft, error) {
	d := p.in.newDraft(inspector)
	if err := p.fill(ctx, d); err != nil {
		return nil, err
	}
	return d, d.rescueOriginals(ctx)
}

func (p *Plan) adopt(d *draft) {
	p.draft, p.Outcome = d, d.outcome(d.changes(p.written, p.intent.Destination))
}

// Pending reports whether Apply has work. That may be records alone, with no
// Changes: a file was touched, or the same bytes came from a new origin.
func (p *Plan) Pending() bool {
	return p.intent.Undoes != "" || len(p.draft.steps) > 0 || len(p.draft.ChangedLedgers()) > 0 ||
		slices.ContainsFunc(p.draft.Releases, func(r *history.Release) bool { return r.Changed })
}

// errOvertaken means that the host changed between staging and the lock.
var errOvertaken = errors.New("another program keeps changing it")

// Apply makes the changes durably, or none of them. What it returns differs
// from the plan only if the host changed meanwhile.
func (p *Plan) Apply(ctx context.Context, hooks Hooks) (Outcome, error) {
	if !p.Pending() {
		return p.Outcome, nil
	}
	if err := p.in.store.MakeFolders(); err != nil {
		return Outcome{}, err
	}
	a := application{Plan: p, hooks: hooks}
	defer a.unlock()
	err := a.attempt(ctx)
	if errors.Is(err, errOvertaken) {
		// The lock is still held, so no other install can overtake again.
		err = a.attempt(ctx)
	}
	if errors.Is(err, errOvertaken) {
		err = fault.Conflict.Errorf("%w", err)
	}
	if err != nil {
		return Outcome{}, err
	}
	return p.Outcome, nil
}

type application struct {
	*Plan
	hooks Hooks
	held  *os.File
}

func (a *application) lock(ctx context.Context) (err error) {
	if a.held == nil {
		a.held, err = a.in.store.Lock(ctx, a.intent.Destination)
	}
	return err
}

func (a *application) unlock() {
	if a.held != nil {
		_ = a.held.Close()
		a.held = nil
	}
}

func (a *application) attempt(ctx context.Context) error {
	// The second look makes the records again, and those of a large tree take much memory.
	a.draft.Records = journal.Records{}
	t := a.in.store.NewTransaction(a.intent, a.draft.steps)
	if err := t.FreeReserves(); err != nil {
		return err
	}
	if a.hooks.Begin != nil {
		if err := a.hooks.Begin(t.ID); err != nil {
			return err
		}
	}
	defer t.Close()
	if err := a.run(ctx, t); err != nil {
		if undoErr := t.Undo(); undoErr != nil {
			//nolint:errorlint // It must not pass for errOvertaken.
			return fmt.Errorf("%v; and the attempt is not yet cleared away, which the next call will try again: %w", err, undoErr)
		}
		return err
	}
	if err := t.Finish(); err != nil {
		a.Warnings = append(a.Warnings, fmt.Sprintf("the change is made, but tidying up is left to the next call: %v", err))
	}
	return nil
}

// run takes the transaction as far as its commit.
func (a *application) run(ctx context.Context, t *journal.Transaction) error {
	lockedThroughout := a.held != nil
	if err := a.lock(ctx); err != nil {
		return err
	}
	if err := t.Claim(ctx); err != nil {
		return err
	}
	if !lockedThroughout {
		a.unlock()
	}
	// A directory that went missing is for the second look to judge.
	stageErr := t.Stage(ctx, a.hooks.Progress)
	if stageErr != nil && !disk.IsAbsent(stageErr) {
		return stageErr
	}
	if err := a.lock(ctx); err != nil {
		return err
	}
	fresh, err := a.redraft(ctx, a.draft.Inspector)
	if err != nil {
		return err
	}
	if !fresh.sameSteps(a.draft) {
		a.adopt(fresh)
		return errOvertaken
	}
	if stageErr != nil {
		return stageErr
	}
	a.draft, a.Outcome = fresh, fresh.outcome(a.Changes)
	if a.hooks.Staged != nil {
		if err := a.hooks.Staged(t.ID, a.Outcome); err != nil {
			return err
		}
	}
	return t.Commit(ctx, fresh.steps, &fresh.Records)
}
