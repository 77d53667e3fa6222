package job

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/wait"
)

// leastRecoveryTime lets a job whose deadline passed while no daemon ran still
// learn how its work ended.
const leastRecoveryTime = 30 * time.Second

// lastTurnTime is how long an adopted job still waits for its locks after a
// timeout or a cancel, since only it can stop its work.
const lastTurnTime = 10 * time.Second

// postponedPoll is how often a recovery that has to wait is tried.
const postponedPoll = 500 * time.Millisecond

// Recover adopts every job whose process has died, now and until Stop: a --local
// call can die at any time. A daemon calls it at its start; any engine also
// adopts the dead jobs that stand in a call's way.
func (e *Engine) Recover() {
	e.store.sweep(finishedDir, jobLock, e.locks)
	e.store.sweep(unreportedDir, reportLock, e.locks)
	e.store.sweep(begunDir, reportLock, e.locks)
	if err := e.forgetOrphanedOutput(); err != nil {
		e.Log.Warn("cannot trim the job history", "error", err)
	}
	logged := map[string]bool{}
	e.adoptAll(logged)
	e.workers.Go(func() {
		wait.Every(e.adoptInterval).Poll(e.stopping, func() bool {
			e.adoptAll(logged)
			return false
		})
	})
}

// adoptAll logs each job that it cannot adopt once.
func (e *Engine) adoptAll(logged map[string]bool) {
	e.store.sweep(openDir, jobLock, e.locks)
	for _, id := range e.store.ids(openDir) {
		if _, err := e.adopt(id); err != nil && !errors.Is(err, op.ErrShutdown) && !logged[id] {
			logged[id] = true
			e.Log.Error("cannot recover a job", "job", id, "error", err)
		}
	}
}

// openElsewhere lists the open jobs that this process does not run.
func (e *Engine) openElsewhere() []*job {
	var jobs []*job
	for _, id := range e.store.ids(openDir) {
		if e.inMemory(id) != nil {
			continue
		}
		if r, err := e.store.read(openDir, id); err == nil {
			jobs = append(jobs, newJob(*r))
		}
	}
	return jobs
}

// await waits for a job, whichever process runs it, and adopts it if that
// process dies.
func (e *Engine) await(ctx context.Context, job *job, onProgress func(op.Progress)) (record, error) {
	job, err := e.bringHere(ctx, job)
	if err != nil {
		return record{}, err
	}
	return job.wait(ctx, onProgress)
}

// awaitOwn is await for the job's own caller, who is answered at the job's
// deadline even if its recovery has to wait longer.
func (e *Engine) awaitOwn(ctx context.Context, job *job, onProgress func(op.Progress)) (record, error) {
	job, err := e.bringHere(ctx, job)
	if err != nil {
		return record{}, err
	}
	if job.overdue != nil && job.snapshot().Outcome == nil {
		var giveUp context.CancelCauseFunc
		ctx, giveUp = context.WithCancelCause(ctx)
		defer giveUp(nil)
		defer context.AfterFunc(job.overdue, func() { giveUp(context.Cause(job.overdue)) })()
	}
	return job.wait(ctx, onProgress)
}

// bringHere returns the job once it has ended, or runs in this process.
func (e *Engine) bringHere(ctx context.Context, job *job) (*job, error) {
	r := job.snapshot()
	if job.cancel != nil || r.Outcome != nil {
		return job, nil
	}
	var err error
	if !wait.Every(otherProcessPoll).Poll(ctx, func() bool {
		job, err = e.adopt(r.ID)
		return job != nil || err != nil
	}) {
		return nil, context.Cause(ctx)
	}
	return job, err
}

// adopt returns nil while another process runs the job.
func (e *Engine) adopt(id string) (*job, error) {
	e.admitting.Lock()
	defer e.admitting.Unlock()
	if job := e.inMemory(id); job != nil {
		return job, nil
	}
	unlock, err := e.locks.try(jobLock(id))
	if unlock == nil {
		return nil, err
	}
	r, err := e.store.find(id)
	if r == nil || r.Outcome != nil {
		defer unlock()
		switch {
		case err != nil:
			return nil, err
		case r == nil:
			return nil, op.Errorf(op.NotFound, "job %s is no longer in the history", id)
		}
		if r.isDamaged() {
			e.Log.Error("cannot recover a job", "job", id, "error", r.Outcome.Comment)
		}
		if err := e.store.file(id); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("cannot close the record of %s: %w", id, err)
		}
		return newJob(*r), nil
	}

	r.PID = os.Getpid()
	job := newJob(*r)
	job.adopted, job.stored = true, true
	var markOverdue context.CancelCauseFunc
	job.overdue, markOverdue = context.WithCancelCause(context.Background())
	e.Log.Info("recovering a job", "job", id, "function", r.Function, "name", r.Name)
	return job, e.launch(job, unlock, time.Time{}, func(ctx context.Context) { e.settleWhenPossible(ctx, job, markOverdue) })
}

// settleWhenPossible tries again for as long as recovery answers op.ErrNotYet.
// No deadline ends that, since the job's work would stay half done.
func (e *Engine) settleWhenPossible(ctx context.Context, job *job, markOverdue context.CancelCauseFunc) {
	deadline := job.snapshot().Deadline
	isOver := func() bool {
		attempt, stop := context.WithTimeout(ctx, max(time.Until(deadline), leastRecoveryTime))
		e.settle(attempt, job)
		stop()
		if job.snapshot().Outcome != nil || op.ShuttingDown(ctx) || e.stopping.Err() != nil && ctx.Err() != nil {
			return true
		}
		if reason, _ := job.latest(); time.Now().After(deadline) {
			markOverdue(op.Errorf(op.Timeout, "timed out, and the job stays open: %s", reason.Message))
		}
		return false
	}
	// The end of ctx brings the next try forward, and must not take the pauses from later ones.
	if pace := wait.Every(postponedPoll); !pace.Poll(ctx, isOver) {
		pace.Poll(context.WithoutCancel(ctx), isOver)
	}
}

// postpone says why a job cannot be settled yet.
func (e *Engine) postpone(job *job, reason error) {
	if last, _ := job.latest(); last.Message != reason.Error() {
		e.Log.Warn("postponed the recovery of a job", "job", job.snapshot().ID, "error", reason)
		job.report(op.Progress{Message: reason.Error()})
	}
}

// keepDeadline is op.Call.KeepDeadline.
func (j *job) keepDeadline() {
	left := time.Until(j.snapshot().Deadline)
	expire := func() { j.cancel(context.DeadlineExceeded) }
	switch {
	case !j.adopted || left >= leastRecoveryTime: // its context has that deadline
	case left <= 0:
		expire()
	default:
		time.AfterFunc(left, expire)
	}
}

// settle learns or undoes what an adopted job did.
func (e *Engine) settle(ctx context.Context, job *job) {
	r, scrubber := job.snapshot(), newScrubber(nil)
	operation, call := e.Catalogue[r.Function], e.newCall(job, scrubber)
	if !r.Applying {
		e.conclude(ctx, job, scrubber, ending{err: op.ErrUndone})
		return
	}
	release, err := e.takeLocks(ctx, r, call)
	if err != nil && !op.ShuttingDown(ctx) {
		lastTurn, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastTurnTime)
		release, err = e.takeLocks(lastTurn, r, call)
		cancel()
	}
	if err != nil {
		e.conclude(ctx, job, scrubber, ending{err: fmt.Errorf("%w; %w", err, op.ErrNotStopped)})
		return
	}
	job.acting.Store(true)
	call.Unreported = e.unreportedJobs(&r)
	e.reserve.spendIfLow()
	e.supervise(ctx, job, scrubber, release, func() (op.Result, error) {
		switch {
		case operation == nil:
			return op.Result{}, op.ErrInterrupted
		case operation.Recover != nil && r.Facts != nil:
			return operation.Recover(ctx, call, op.Facts(r.Facts))
		case operation.Recover != nil || operation.Kind == op.State:
			// Before it records its facts, a job changes only what it has put at risk.
			return op.Result{}, op.ErrUndone
		}
		return op.Result{}, op.ErrInterrupted
	})
}
