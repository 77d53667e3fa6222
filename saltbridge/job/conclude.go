package job

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/scalar"
)

// errCanceled is the cause of a job's context after "cancel".
var errCanceled = op.Errorf(op.Canceled, "canceled")

// conclude gives the job its outcome and stores it.
func (e *Engine) conclude(ctx context.Context, job *job, scrubber scrubber, end ending) {
	r := job.snapshot()
	if end.err != nil && op.ShuttingDown(ctx) || errors.Is(end.err, op.ErrShutdown) {
		e.Log.Info("left a job for the next daemon", "job", r.ID, "function", r.Function)
		return
	}
	if errors.Is(end.err, op.ErrNotYet) && !errors.Is(context.Cause(ctx), errCanceled) {
		e.postpone(job, end.err)
		return
	}
	if errors.Is(end.err, op.ErrUndone) && len(r.AtRisk) > 0 {
		end.Warnings = append(end.Warnings, bookkeepingWarning(e.saveAtRisk(&r))...)
	}
	if errors.Is(end.err, op.ErrUndone) && errors.Is(context.Cause(ctx), errCanceled) {
		// Its waiting caller would take that as leave to start it afresh.
		end.err = errors.New("nothing of the job remains")
	}
	operation := e.Catalogue[r.Function]
	outcome := outcomeOf(ctx, operation, r, end)
	scrubber.outcome(&outcome)
	inherits := !outcome.Failed() && e.store.has(begunDir, r.reportKey())
	if inherits {
		err := e.addAtRisk(&r, &outcome)
		outcome.Warnings, inherits = append(outcome.Warnings, bookkeepingWarning(err)...), err == nil
	}

	// The changes that a "wait" returns are another job's.
	acts := !r.Test && e.kindOf(r.Function) != op.Query
	changed := acts && len(outcome.Changes) > 0
	if changed || r.Applying {
		e.reserve.spendIfLow()
	}
	var reports string
	if operation != nil && operation.Redelivers {
		var err error
		reports, err = e.redeliver(&r, &outcome)
		outcome.Warnings = append(outcome.Warnings, bookkeepingWarning(err)...)
	}

	job.writing.Lock()
	r = job.snapshot()
	r.Finished, r.Outcome, r.Reports, r.Facts, r.AtRisk = time.Now(), &outcome, reports, nil, nil
	r.Undone, r.NotStopped = errors.Is(end.err, op.ErrUndone), errors.Is(end.err, op.ErrNotStopped)
	if job.stored || changed || acts && outcome.Failed() {
		job.stored = e.storeOutcome(&r)
	}
	if inherits && !r.Test {
		outcome.Warnings = append(outcome.Warnings, bookkeepingWarning(e.forgetBegun(&r))...)
	}
	job.update(func(current *record) { *current = r })
	job.writing.Unlock()

	e.deliveries.expect(r.ID, &r)
	e.announce(r, changed)
}

// bookkeepingWarning turns a failure of the bookkeeping into a warning.
func bookkeepingWarning(err error) []string {
	if err == nil {
		return nil
	}
	return []string{"cannot keep track of unreported changes: " + err.Error()}
}

// storeOutcome reports whether the store can answer for the job from now on.
func (e *Engine) storeOutcome(r *record) bool {
	err := e.store.finish(r)
	if err == nil {
		return true
	}
	r.Outcome.Warnings = append(r.Outcome.Warnings, "cannot store the job's result: "+err.Error())
	// An open record would have the job recovered, though it has ended. This
	// needs no space, and reads as interrupted.
	if err := e.store.file(r.ID); err != nil && !errors.Is(err, os.ErrNotExist) {
		e.Log.Error("cannot close a job's record", "job", r.ID, "error", err)
	}
	return false
}

// outcomeOf takes a nil operation for a job that only another release knows.
func outcomeOf(ctx context.Context, operation *op.Operation, r record, end ending) Outcome {
	changes, changesErr := plainChanges(end.Changes)
	data, dataErr := plainValues(end.Data)
	outcome := Outcome{Result: new(true), Changes: changes, Comment: end.Comment, Data: data, Warnings: end.Warnings}
	err := end.err
	if unencodable := errors.Join(changesErr, dataErr); err == nil && unencodable != nil {
		err = &op.Error{Code: op.Internal, Err: unencodable}
	}
	if err == nil {
		if r.Test && len(changes) > 0 {
			outcome.Result = nil
		}
		return outcome
	}
	outcome.Result, outcome.Code, outcome.Comment = new(false), op.CodeOf(err), err.Error()
	if operation != nil {
		outcome.Code = operation.CodeOf(err)
	}
	switch cause := context.Cause(ctx); {
	case errors.Is(err, op.ErrUndone):
		outcome.Code = op.Interrupted
	case errors.Is(cause, context.DeadlineExceeded):
		limit := scalar.FormatDuration(r.Deadline.Sub(r.Started).Round(time.Millisecond))
		outcome.Code, outcome.Comment = op.Timeout, fmt.Sprintf("timed out after %s: %s", limit, interrupted(err, "give it a longer timeout"))
	case cause != nil:
		outcome.Code, outcome.Comment = op.CodeOf(cause), fmt.Sprintf("%v: %s", cause, interrupted(err, "repeat the call if it is still wanted"))
	}
	return outcome
}

// interrupted words the error of work whose context has ended, without Go's own
// words for that. The advice is for an error that says nothing else.
func interrupted(err error, advice string) string {
	// Later lines may be what a container printed.
	line, rest, more := strings.Cut(err.Error(), "\n")
	for _, ended := range []error{context.DeadlineExceeded, context.Canceled} {
		switch {
		case !errors.Is(err, ended):
		case line == ended.Error():
			line = "the work had not ended; " + advice
		default:
			line = strings.TrimSuffix(line, ": "+ended.Error())
		}
	}
	if more {
		return line + "\n" + rest
	}
	return line
}

func (e *Engine) announce(r record, changed bool) {
	took := r.Finished.Sub(r.Started)
	log := e.Log.With("job", r.ID, "function", r.Function, "name", r.Name, "took", took.Round(time.Millisecond))
	switch {
	// Whoever watches a host makes dry runs again and again.
	case r.Outcome.Failed() && r.Test:
		log.Debug("a dry run failed", "code", r.Outcome.Code, "comment", firstLine(r.Outcome.Comment))
	case r.Outcome.Failed():
		log.Warn("job failed", "code", r.Outcome.Code, "comment", firstLine(r.Outcome.Comment))
	case changed:
		log.Info("job made changes")
	default:
		log.Debug("job changed nothing", slog.Bool("test", r.Test))
	}
	if e.Observe != nil {
		e.Observe(r.Function, *r.Outcome, took)
	}
}
