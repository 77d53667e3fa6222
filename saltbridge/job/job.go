package job

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"saltbridge/saltbridge/op"
)

// progressInterval spaces the reports that one caller gets.
const progressInterval = 100 * time.Millisecond

// job is a record with the means to wait for it.
type job struct {
	// done closes when the job has an outcome, or was left for the next daemon.
	done chan struct{}
	// cancel is nil unless this process runs the job.
	cancel context.CancelCauseFunc
	// adopted is true when the process that began the job has died.
	adopted bool
	// acting is true from when the job has its locks and its slot.
	acting atomic.Bool
	// overdue ends when recovery has to wait past the job's deadline. Its cause
	// says for what. It is nil unless the job is adopted.
	overdue context.Context
	// letGo ends the wait of the caller that began the job, and awaitCaller is
	// that of its Submission. Both are nil in an adopted job.
	letGo       context.CancelCauseFunc
	awaitCaller func(context.Context)

	writing sync.Mutex // orders the writes of the record, and guards stored
	stored  bool

	mu       sync.Mutex // guards what follows
	record   record
	progress op.Progress
	// progressed is closed and replaced with each report.
	progressed chan struct{}
}

func newJob(r record) *job {
	j := &job{record: r, done: make(chan struct{}), progressed: make(chan struct{})}
	if r.Outcome != nil {
		close(j.done)
	}
	return j
}

func (j *job) snapshot() record {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.record
}

func (j *job) update(change func(*record)) record {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(&j.record)
	return j.record
}

func (j *job) report(progress op.Progress) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if progress != j.progress {
		j.progress = progress
		close(j.progressed)
		j.progressed = make(chan struct{})
	}
}

func (j *job) latest() (op.Progress, <-chan struct{}) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.progress, j.progressed
}

// wait pulls progress rather than being pushed it, so a slow caller skips
// reports and holds up nobody.
func (j *job) wait(ctx context.Context, onProgress func(op.Progress)) (record, error) {
	var shown op.Progress
	for {
		progress, progressed := j.latest()
		var pause <-chan time.Time
		if progress != shown {
			onProgress(progress)
			shown, progressed, pause = progress, nil, time.After(progressInterval)
		}
		select {
		case <-j.done:
			if r := j.snapshot(); r.Outcome != nil {
				return r, nil
			}
			return record{}, op.ErrShutdown
		case <-ctx.Done():
			return record{}, context.Cause(ctx)
		case <-progressed:
		case <-pause:
		}
	}
}
