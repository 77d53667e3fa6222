package job

import (
	"context"
	"fmt"
	"time"

	"saltbridge/saltbridge/op"
)

type idArgs struct {
	ID string `arg:"name,required" help:"The job's id."`
}

// Operations declares the functions that work on jobs. engine is not called
// before the first of them runs.
func Operations(engine func() *Engine) []*op.Operation {
	return []*op.Operation{
		op.Declare(op.Spec[filter]{
			Info: op.Info{
				Function: "jobs", Kind: op.Query, Timeout: time.Minute,
				Help: "List running and finished jobs, newest first.\n\n" +
					"`data.jobs` has each job's `id`, `function`, `name`, `status`, `started`, `seconds`, `background` and `comment`. " +
					"Where they apply, it also has `finished`, a failure's `code`, the `jid` of the Salt job that began it, the `state`'s ID, and `test`. " +
					"The status is `queued`, `running`, `succeeded`, `failed`, `canceled` or `interrupted`. " +
					"`data.more` says that `limit` left some out. " +
					"Calls that only read, or found nothing to do, are listed only if they were sent to the background.",
				Example: "status=failed since=24h",
			},
			Plan: func(_ context.Context, _ *op.Call, args *filter) (*op.Plan, error) {
				if err := args.checkFunctions(engine().Catalogue); err != nil {
					return nil, err
				}
				jobs, more := engine().summaries(args)
				comment := fmt.Sprintf("Jobs listed: %d.", len(jobs))
				if more {
					comment += " There are older ones: raise limit to see them."
				}
				return &op.Plan{Result: op.Result{Comment: comment, Data: map[string]any{"jobs": jobs, "more": more}}}, nil
			},
		}),
		logsOperation(engine),
		op.Declare(op.Spec[idArgs]{
			Info: op.Info{
				Function: "job", Kind: op.Query, Timeout: time.Minute,
				Help: "Show one job without waiting for it.\n\n" +
					"The data has the keys of a row of `jobs`, and the job's whole result as `outcome` once it has one.",
				Example: "job-4f1c2a9be07d35618c20",
			},
			Plan: func(_ context.Context, _ *op.Call, args *idArgs) (*op.Plan, error) { return engine().show(args.ID) },
		}),
		op.Declare(op.Spec[idArgs]{
			Info: op.Info{
				Function: "wait", Kind: op.Query, Timeout: 25 * time.Hour,
				Help: "Wait for a job, and return its result.\n\n" +
					"The job's progress is passed on. When `timeout` ends the wait, the job goes on.",
				Example: "job-4f1c2a9be07d35618c20",
			},
			Plan: func(_ context.Context, call *op.Call, args *idArgs) (*op.Plan, error) {
				return engine().planWait(call, args.ID)
			},
		}),
		op.Declare(op.Spec[idArgs]{
			Info: op.Info{
				Function: "cancel", Kind: op.Action, Timeout: 2 * time.Minute, RunsOnFullDisk: true,
				Help: "Stop a job, and wait until it has cleaned up.\n\n" +
					"A job that has already ended is left as it is.",
				Example: "job-4f1c2a9be07d35618c20",
			},
			Plan: func(_ context.Context, _ *op.Call, args *idArgs) (*op.Plan, error) {
				return engine().planCancel(args.ID)
			},
		}),
	}
}

func (e *Engine) named(id string) (*job, error) {
	job, err := e.lookup(canonicalID(id))
	if job == nil && err == nil {
		err = op.Errorf(op.NotFound, "there is no job %q; \"jobs\" lists those in the history, which lacks any that found nothing to do or died before it acted", id)
	}
	return job, err
}

// claim is named, but adopts a job whose process has died.
func (e *Engine) claim(id string) (*job, error) {
	job, err := e.named(id)
	if err != nil {
		return nil, err
	}
	if r := job.snapshot(); job.cancel == nil && r.Outcome == nil {
		if adopted, err := e.adopt(r.ID); adopted != nil || err != nil {
			return adopted, err
		}
	}
	return job, nil
}

func (e *Engine) show(id string) (*op.Plan, error) {
	job, err := e.named(id)
	if err != nil {
		return nil, err
	}
	// One snapshot gives both, so that a job which ends meanwhile is not running with an outcome.
	r := job.snapshot()
	summary := job.summaryOf(r)
	data, err := plainValues(summary)
	if err != nil {
		return nil, err
	}
	data["outcome"] = r.Outcome
	return &op.Plan{Result: op.Result{Comment: fmt.Sprintf("%s: %s.", summary.ID, summary.Status), Data: data}}, nil
}

func (e *Engine) planWait(call *op.Call, id string) (*op.Plan, error) {
	job, err := e.named(id)
	if err != nil {
		return nil, err
	}
	return &op.Plan{Result: op.Result{Comment: "Would wait for " + id + "."}, Apply: func(ctx context.Context) (op.Result, error) {
		r, err := e.await(ctx, job, call.Progress)
		if err != nil {
			return op.Result{}, fmt.Errorf("%s has not ended: %w", id, err)
		}
		waiter := e.inMemory(call.JobID)
		// What a dry run predicted must not pass for something that was done.
		waiter.update(func(own *record) { own.Test = r.Test })
		// A state's changes are owed to that state, so that its watchers fire.
		if r.StateID == "" {
			e.deliveries.expect(call.JobID, &r)
		}
		outcome := r.Outcome
		result := op.Result{Changes: outcome.Changes, Comment: outcome.Comment, Data: outcome.Data, Warnings: outcome.Warnings}
		if outcome.Failed() {
			return result, op.Errorf(outcome.Code, "%s", outcome.Comment)
		}
		return result, nil
	}}, nil
}

func (e *Engine) planCancel(id string) (*op.Plan, error) {
	job, err := e.claim(id)
	if err != nil {
		return nil, err
	}
	r, before := job.snapshot(), job.summary().Status
	if r.Outcome != nil {
		return &op.Plan{Result: op.Result{Comment: fmt.Sprintf("%s had already ended: %s.", r.ID, before)}}, nil
	}
	if job.cancel == nil {
		return nil, op.Errorf(op.Refused, "cannot cancel %s, which runs in process %d: cancel it through that daemon, or interrupt that --local call", r.ID, r.PID)
	}
	changes := map[string]any{r.ID: op.Change{Old: before, New: string(op.Canceled)}}
	return &op.Plan{Result: op.Result{Changes: changes, Comment: "Would cancel " + r.ID + "."}, Apply: func(ctx context.Context) (op.Result, error) {
		job.cancel(errCanceled)
		ended, err := job.wait(ctx, func(op.Progress) {})
		if err != nil {
			return op.Result{}, fmt.Errorf("%s was told to stop, and has not yet: %w", r.ID, err)
		}
		if ended.NotStopped {
			return op.Result{Changes: changes}, op.Errorf(op.Unavailable, "cannot stop the work of %s: %s", r.ID, ended.Outcome.Comment)
		}
		if after := job.summary().Status; after != string(op.Canceled) {
			return op.Result{Comment: fmt.Sprintf("%s ended before it could be canceled: %s.", r.ID, after)}, nil
		}
		return op.Result{Changes: changes, Comment: "Canceled " + r.ID + ".", Warnings: ended.Outcome.Warnings}, nil
	}}, nil
}
