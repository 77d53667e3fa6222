package job

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/op"
)

// cleanupTime is how long an operation may take to return once its context
// has ended. After that its callers are answered without it.
const cleanupTime = 75 * time.Second

// ending is how an operation returned.
type ending struct {
	op.Result
	err error
}

// run takes a new job from the queue to its outcome.
func (e *Engine) run(ctx context.Context, job *job, request *op.Request) {
	scrubber := newScrubber(request.Secrets)
	call := e.newCall(job, scrubber)
	if err := request.NoteTrigger(call); err != nil {
		e.conclude(ctx, job, scrubber, ending{err: err})
		return
	}
	release, err := e.takeTurn(ctx, job, call)
	if err != nil {
		e.conclude(ctx, job, scrubber, ending{err: err})
		return
	}
	call.Unreported = e.unreportedJobs(new(job.snapshot()))
	if request.RunsOnFullDisk && !call.Test {
		e.reserve.spendIfLow()
	}
	e.supervise(ctx, job, scrubber, release, func() (op.Result, error) {
		return withWarnings(call, func() (op.Result, error) { return e.planAndApply(ctx, job, request, call) })
	})
}

func (e *Engine) planAndApply(ctx context.Context, job *job, request *op.Request, call *op.Call) (op.Result, error) {
	plan, err := request.Plan(ctx, call)
	if plan != nil && plan.Release != nil {
		defer plan.Release()
	}
	if plan == nil {
		return op.Result{}, err
	}
	if err != nil {
		return op.Result{Data: plan.Data, Warnings: plan.Warnings}, err
	}
	if call.Test || plan.Apply == nil {
		return plan.Result, nil
	}
	// A plan that only waits has nothing to recover.
	if (len(plan.Changes) > 0 || request.Kind == op.Action) && !plan.RecordsFirst {
		atRisk, err := plainValues(plan.AtRisk)
		if err != nil {
			return op.Result{}, &op.Error{Code: op.Internal, Err: err}
		}
		job.update(func(r *record) { r.AtRisk = newScrubber(request.Secrets).values(atRisk) })
		if err := e.beginApplying(job, nil); err != nil {
			return op.Result{}, err
		}
	}
	if err := ctx.Err(); err != nil {
		return op.Result{}, err
	}
	return plan.Apply(ctx)
}

// supervise concludes the job when work returns, panics or fails to stop. The
// locks are held until the outcome is stored and work has returned.
func (e *Engine) supervise(ctx context.Context, job *job, scrubber scrubber, release func(), work func() (op.Result, error)) {
	ended := make(chan ending, 1)
	go func() {
		var end ending
		defer func() {
			if cause := recover(); cause != nil {
				e.Log.Error("an operation panicked", "job", job.snapshot().ID, "panic", scrubber.text(fmt.Sprint(cause)), "stack", string(debug.Stack()))
				end.err = op.Errorf(op.Internal, "internal error, see the daemon's log: %v", cause)
			}
			ended <- end
		}()
		end.Result, end.err = work()
	}()
	var end ending
	select {
	case end = <-ended:
	case <-ctx.Done():
		select {
		case end = <-ended:
		case <-time.After(cleanupTime):
			e.conclude(ctx, job, scrubber, ending{err: fmt.Errorf("the work did not stop when it was told to; %w", op.ErrNotStopped)})
			go func() {
				<-ended
				release()
			}()
			return
		}
	}
	e.conclude(ctx, job, scrubber, end)
	release()
}

func (e *Engine) newCall(job *job, scrubber scrubber) *op.Call {
	r := job.snapshot()
	return &op.Call{
		JobID:     r.ID,
		Test:      r.Test,
		StateID:   r.StateID,
		RunID:     r.RunID,
		Triggered: r.Triggered,
		Progress: func(progress op.Progress) {
			progress.Message = scrubber.text(progress.Message)
			job.report(progress)
		},
		Record: func(facts any) error {
			encoded, err := encodeJSON(facts)
			if err != nil {
				return fmt.Errorf("cannot encode the job's facts: %w", err)
			}
			return e.beginApplying(job, encoded)
		},
		KeepDir: func() (string, error) {
			dir := e.store.path(keptDir, r.ID)
			return dir, durable.MkdirAll(dir)
		},
		KeepDeadline: job.keepDeadline,
		Detach:       job.detachFunc(),
	}
}

func (e *Engine) beginApplying(job *job, facts jsontext.Value) error {
	err := e.save(job, func(r *record) { r.Applying, r.Facts = true, facts })
	if err != nil && e.isRescue(job) && op.CodeOf(err) == op.DiskFull {
		e.Log.Warn("running a job unrecorded", "job", job.snapshot().ID, "error", err)
		return nil
	}
	return err
}

// isRescue reports whether a job is a way out of trouble, which neither a full
// disk nor the bound on jobs may hold up.
func (e *Engine) isRescue(job *job) bool {
	operation := e.Catalogue[job.snapshot().Function]
	return operation != nil && operation.RunsOnFullDisk
}

func (j *job) isStored() bool {
	j.writing.Lock()
	defer j.writing.Unlock()
	return j.stored
}

// save changes the job's record and stores it.
func (e *Engine) save(job *job, change func(*record)) error {
	job.writing.Lock()
	defer job.writing.Unlock()
	var err error
	switch r := job.update(change); {
	case r.Outcome == nil:
		err = writeJSON(e.store.path(openDir, r.ID), r)
	case !job.stored || !e.store.has(finishedDir, r.ID):
		// It ended before its asynchronous caller asked for a record.
		err = writeJSON(e.store.path(finishedDir, r.ID), r)
	}
	if err != nil {
		return fmt.Errorf("cannot record the job: %w", err)
	}
	job.stored = true
	return nil
}
