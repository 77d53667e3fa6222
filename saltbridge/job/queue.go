package job

import (
	"context"
	"fmt"
	"slices"

	"saltbridge/saltbridge/op"
)

// takeTurn waits for the job's locks, for the recovery of any dead job that
// held one of them, and for a slot.
func (e *Engine) takeTurn(ctx context.Context, job *job, call *op.Call) (release func(), err error) {
	r := job.snapshot()
	if err := e.awaitPossibleTwins(ctx, r, call); err != nil {
		return nil, err
	}
	var unlock func()
	for {
		if unlock, err = e.takeLocks(ctx, r, call); err != nil {
			return nil, err
		}
		dead := e.unsettled(r.Locks)
		if dead == nil {
			break
		}
		unlock()
		if err := e.awaitSettled(ctx, dead, call); err != nil {
			return nil, err
		}
	}
	defer func() { job.acting.Store(err == nil) }()
	if e.kindOf(r.Function) == op.Query || e.isRescue(job) {
		return unlock, nil
	}
	select {
	case e.slots <- struct{}{}:
	default:
		call.Progressf("waiting for one of %d running jobs to end", e.MaxJobs)
		select {
		case e.slots <- struct{}{}:
		case <-ctx.Done():
			unlock()
			return nil, fmt.Errorf("cannot start while %d jobs (max_jobs) are running: %w", e.MaxJobs, ctx.Err())
		}
	}
	return func() {
		<-e.slots
		unlock()
	}, nil
}

// awaitSettled passes on what a dead job's recovery is waiting for.
func (e *Engine) awaitSettled(ctx context.Context, dead *job, call *op.Call) error {
	id, detail := dead.snapshot().ID, ""
	call.Progressf("waiting for the interrupted %s to be settled", id)
	_, err := e.await(ctx, dead, func(progress op.Progress) {
		detail = ": " + progress.Message
		call.Progressf("waiting for the interrupted %s to be settled%s", id, detail)
	})
	switch {
	case err == nil:
		return nil
	case detail != "" && ctx.Err() != nil:
		return fmt.Errorf("the interrupted %s comes first%s", id, detail)
	}
	return fmt.Errorf("cannot settle the interrupted %s: %w", id, err)
}

func (e *Engine) takeLocks(ctx context.Context, r record, call *op.Call) (release func(), err error) {
	return e.locks.acquire(ctx, r.Locks, func(name string) { call.Progressf("waiting for another job on %s", name) })
}

// unsettled returns a job that had begun to act under one of the locks. The
// caller holds them, so that job's own process is dead.
func (e *Engine) unsettled(locks []string) *job {
	if len(locks) == 0 {
		return nil
	}
	// The store is read first: a job that is adopted meanwhile is then seen twice, never missed.
	for _, job := range append(e.openElsewhere(), e.live()...) {
		r := job.snapshot()
		if r.Applying && r.Outcome == nil && slices.ContainsFunc(r.Locks, func(name string) bool { return slices.Contains(locks, name) }) {
			return job
		}
	}
	return nil
}
