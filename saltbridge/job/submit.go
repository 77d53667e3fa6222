package job

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/wait"
)

// Submission is one call.
type Submission struct {
	ID       string
	Function string
	Args     map[string]any
	Test     bool
	// Async answers with the job's id as soon as the job is recorded.
	Async bool
	// Attached cancels the job when the caller's context ends, for a process
	// that nothing will outlive.
	Attached bool
	// AwaitCaller returns when the calling process has gone, or its context ends. It may be nil.
	AwaitCaller func(context.Context)
	// StateID, RunID and Triggered are those of op.Call.
	StateID, RunID string
	Triggered      bool
	// AfterChange keeps the call from joining a job that may have begun before a change that it must see.
	AfterChange bool
	// JID is the id of the calling Salt job.
	JID string
}

// errIDBusy is an id whose lock is held, though there is no job to join: it has
// just been undone, or another process has not recorded it yet.
var errIDBusy = errors.New("its id is in use")

// Do starts the job, or joins it, and waits for its outcome. An error means
// that there is none yet: ctx has ended, or the engine is closing. The job
// does not end with ctx, unless it is attached.
func (e *Engine) Do(ctx context.Context, submission Submission, onProgress func(op.Progress)) (Outcome, error) {
	operation, err := e.Catalogue.Find(submission.Function)
	if err != nil {
		return Failure(err), nil
	}
	request, err := operation.Decode(submission.Args)
	if err != nil {
		return Failure(err), nil
	}
	ctx, letGo := context.WithCancelCause(ctx)
	defer letGo(nil)
	for {
		job, err := e.admitWhenFree(ctx, submission, request, letGo)
		switch {
		case errors.Is(err, op.ErrShutdown):
			return Outcome{}, err
		case errors.Is(err, errIDBusy) && ctx.Err() != nil:
			return Outcome{}, context.Cause(ctx)
		case errors.Is(err, errIDBusy):
			return Failure(op.Errorf(op.Conflict, "cannot start %s: %w", submission.ID, err)), nil
		case err != nil:
			return Failure(err), nil
		// A job that was adopted before it acted is about to be undone.
		case submission.Async && (!job.adopted || job.snapshot().Applying):
			return e.detach(job), nil
		}
		await := e.awaitOwn
		if submission.Attached && job.cancel != nil {
			await = awaitAttached
		}
		r, err := await(ctx, job, onProgress)
		switch {
		case errors.Is(err, errDetached):
			return e.detach(job), nil
		case err != nil && (ctx.Err() != nil || errors.Is(err, op.ErrShutdown)):
			return Outcome{}, err
		case err != nil:
			return Failure(err), nil
		case !r.Undone:
			return e.answer(submission, r), nil
		}
	}
}

// answer hands a job's changes to the run of a state that joined it. Another
// caller leaves them owed to the state, so that its watchers fire.
func (e *Engine) answer(submission Submission, r record) Outcome {
	outcome := *r.Outcome
	if id := canonicalID(submission.ID); id != r.ID && r.StateID != "" && submission.StateID != r.StateID {
		e.deliveries.ignore(id)
	}
	if submission.RunID != r.RunID && r.Reports != "" {
		r.StateID, r.RunID = submission.StateID, submission.RunID
		outcome.Warnings = slices.Concat(outcome.Warnings, bookkeepingWarning(e.handOver(&r, []string{r.Reports})))
	}
	return outcome
}

// awaitAttached passes the end of ctx on to the job, and lets it clean up.
func awaitAttached(ctx context.Context, job *job, onProgress func(op.Progress)) (record, error) {
	defer context.AfterFunc(ctx, func() { job.cancel(context.Cause(ctx)) })()
	return job.wait(context.WithoutCancel(ctx), onProgress)
}

// detach records a job that nobody waits for, so that its id stays good.
func (e *Engine) detach(job *job) Outcome {
	if job.cancel != nil {
		// An earlier record, from before the disk filled, is good enough.
		if err := e.save(job, func(r *record) { r.Background = true }); err != nil && !e.isRescue(job) && !job.isStored() {
			job.cancel(err)
			return Failure(err)
		}
		// One that ended first was not recorded when it retired.
		if job.snapshot().Outcome != nil {
			e.trimHistory()
		}
	}
	id := job.snapshot().ID
	return Outcome{Result: new(true), Changes: Values{}, Comment: "Started " + id + ".", Data: Values{"job": id}}
}

// admitWhenFree waits, for as long as the request may take, until its id is not busy.
func (e *Engine) admitWhenFree(ctx context.Context, submission Submission, request *op.Request, letGo context.CancelCauseFunc) (job *job, err error) {
	ctx, cancel := context.WithTimeout(ctx, request.Timeout)
	defer cancel()
	isBusy := func(err error) bool { return errors.Is(err, errIDBusy) }
	err = wait.Every(otherProcessPoll).Retry(ctx, isBusy, func() (err error) {
		job, err = e.admit(submission, request, letGo)
		return err
	})
	return job, err
}

// admit returns the job that answers a request, which it may have to start.
func (e *Engine) admit(submission Submission, request *op.Request, letGo context.CancelCauseFunc) (*job, error) {
	r, err := e.newRecord(submission, request)
	if err != nil {
		return nil, err
	}
	e.admitting.Lock()
	defer e.admitting.Unlock()

	// Holding the lock while looking keeps another process from running the
	// same id to its end in between.
	unlock, err := e.locks.try(jobLock(r.ID))
	if err != nil {
		return nil, fmt.Errorf("cannot lock the job: %w", err)
	}
	known, err := e.known(r, request)
	if known == nil && err == nil && unlock == nil {
		return nil, errIDBusy
	}
	if known != nil || err != nil {
		if unlock != nil {
			unlock()
		}
		return known, err
	}
	job := newJob(r)
	job.letGo, job.awaitCaller = letGo, submission.AwaitCaller
	return job, e.launch(job, unlock, r.Deadline, func(ctx context.Context) { e.run(ctx, job, request) })
}

// known finds the job that a request joins, by its id or by its content.
func (e *Engine) known(r record, request *op.Request) (*job, error) {
	job, err := e.lookup(r.ID)
	if err != nil {
		return nil, err
	}
	if job != nil {
		existing := job.snapshot()
		if !existing.isDamaged() && !r.isRequest(existing) {
			return nil, op.Errorf(op.Conflict, "job %s exists with other arguments; use a new id", r.ID)
		}
		if !existing.Undone {
			return job, nil
		}
	}
	if err := os.RemoveAll(e.store.path(aliasDir, r.ID)); err != nil || !request.JoinsByContent || r.Test {
		return nil, err
	}
	for _, job := range append(e.live(), e.openElsewhere()...) {
		if twin := job.snapshot(); r.joins(twin) {
			// Without this, a caller who sends its id again after a restart
			// could find the twin finished, and run the work a second time.
			if err := e.store.alias(r.ID, twin.ID); err != nil {
				return nil, fmt.Errorf("cannot record the job: %w", err)
			}
			return job, nil
		}
	}
	return nil, nil
}

func (e *Engine) newRecord(submission Submission, request *op.Request) (record, error) {
	content, err := request.Fingerprint()
	if err != nil {
		return record{}, err
	}
	fingerprint := func(test bool) string {
		keyed := hmac.New(sha256.New, e.Dir.Key)
		fmt.Fprintln(keyed, content, test)
		return hex.EncodeToString(keyed.Sum(nil))
	}
	now := time.Now()
	return record{
		Format:      recordFormat,
		ID:          canonicalID(submission.ID),
		Function:    request.Function,
		Name:        request.Name,
		Fingerprint: fingerprint(submission.Test),
		withoutTest: fingerprint(false),
		StateID:     submission.StateID,
		RunID:       submission.RunID,
		Triggered:   submission.Triggered,
		AfterChange: submission.AfterChange,
		Test:        submission.Test,
		Locks:       request.Locks(),
		PID:         os.Getpid(),
		JID:         submission.JID,
		Background:  submission.Async,
		Started:     now,
		Deadline:    now.Add(request.Timeout),
	}, nil
}
