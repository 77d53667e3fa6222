// Package job runs operations as jobs that queue, outlive their callers and
// are recovered after a crash.
package job

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/statedir"
)

// Options configure an Engine.
type Options struct {
	Dir       *statedir.Dir
	Catalogue op.Catalogue
	Log       *slog.Logger
	// MaxJobs bounds the jobs that act at once, and History the finished ones.
	MaxJobs, History int
	// HandOver, if set, is called just before a state with this name reports the
	// changes of call.Unreported, which from then on belong to call.RunID.
	HandOver func(ctx context.Context, call *op.Call, name string) error
}

// Engine runs the jobs of one process. Several may share a state folder.
type Engine struct {
	Options
	// Observe, if set before the first call, hears of every finished call.
	Observe func(function string, outcome Outcome, took time.Duration)

	store    store
	locks    *locks
	reserve  reserve
	slots    chan struct{}
	workers  sync.WaitGroup
	trimming sync.Mutex

	deliveries deliveries
	// stopping ends when Stop is called.
	stopping  context.Context
	beginStop context.CancelFunc
	// adoptInterval is how soon a daemon notices a job whose process has died.
	adoptInterval time.Duration

	// admitting makes "look for the job, else start it" one step. It is taken
	// before mu.
	admitting sync.Mutex

	mu      sync.Mutex // guards what follows
	running map[string]*job
	recent  recent
}

// Open prepares the engine. It starts nothing: see Recover.
func Open(options Options) (*Engine, error) {
	e := &Engine{
		Options:    options,
		store:      store{dir: filepath.Join(options.Dir.Path, "jobs")},
		reserve:    reserve(filepath.Join(options.Dir.Path, "reserve")),
		slots:      make(chan struct{}, options.MaxJobs),
		running:    map[string]*job{},
		recent:     recent{byID: map[string]*job{}},
		deliveries: deliveries{byID: map[string]*delivery{}},

		adoptInterval: 2 * time.Second,
	}
	e.stopping, e.beginStop = context.WithCancel(context.Background())
	var err error
	for _, folder := range []string{openDir, finishedDir, aliasDir, keptDir, unreportedDir, begunDir} {
		err = errors.Join(err, durable.MkdirAll(e.store.path(folder, "")))
	}
	if err == nil {
		e.locks, err = openLocks(e.store.path("locks", ""))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the job store: %w", err)
	}
	e.reserve.fill()
	return e, nil
}

// Stop lets jobs end by themselves for the grace period, and then ends their
// contexts with the cause. With op.ErrShutdown their records stay open for the
// next engine.
func (e *Engine) Stop(grace time.Duration, cause error) {
	e.mu.Lock() // so that no job is launched from here on
	e.beginStop()
	e.mu.Unlock()
	idle := make(chan struct{})
	go func() {
		e.workers.Wait()
		close(idle)
	}()
	select {
	case <-idle:
	case <-time.After(grace):
		for _, job := range e.live() {
			job.cancel(cause)
		}
		<-idle // each worker gives up after cleanupTime
	}
}

// Close frees a stopped engine, which until then still takes acknowledgements.
func (e *Engine) Close() error { return e.locks.file.Close() }

// Running counts the calls in progress.
func (e *Engine) Running() int { return len(e.live()) }

func (e *Engine) live() []*job {
	e.mu.Lock()
	defer e.mu.Unlock()
	jobs := make([]*job, 0, len(e.running))
	for _, job := range e.running {
		jobs = append(jobs, job)
	}
	return jobs
}

func (e *Engine) inMemory(id string) *job {
	e.mu.Lock()
	defer e.mu.Unlock()
	if job := e.running[id]; job != nil {
		return job
	}
	return e.recent.byID[id]
}

func (e *Engine) isRunning(id string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.running[id] != nil
}

// lookup returns nil for an unknown job. One that it reads from the store
// without an outcome belongs to another process, which may be dead.
func (e *Engine) lookup(id string) (*job, error) {
	if job := e.inMemory(id); job != nil {
		return job, nil
	}
	id = e.store.resolve(id)
	if job := e.inMemory(id); job != nil {
		return job, nil
	}
	r, err := e.store.find(id)
	if r == nil {
		return nil, err
	}
	return newJob(*r), nil
}

// launch runs work for a job whose lock the caller has taken. With a zero
// deadline, work sets its own.
func (e *Engine) launch(job *job, unlock func(), deadline time.Time, work func(context.Context)) error {
	ctx, cancel := context.WithCancelCause(context.Background())
	job.cancel = cancel
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stopping.Err() != nil {
		cancel(nil)
		unlock()
		return op.ErrShutdown
	}
	id := job.snapshot().ID
	e.running[id] = job
	delete(e.recent.byID, id)
	e.workers.Go(func() {
		defer cancel(nil)
		if !deadline.IsZero() {
			var stop context.CancelFunc
			ctx, stop = context.WithDeadline(ctx, deadline)
			defer stop()
		}
		work(ctx)
		e.finish(job, unlock)
	})
	return nil
}

func (e *Engine) finish(job *job, unlock func()) {
	r := job.snapshot()
	job.writing.Lock()
	stored := job.stored
	job.writing.Unlock()

	// A query or a dry run that is sent again is simply made again.
	var remembered recentJob
	if r.Outcome != nil && !stored && !r.Test && e.kindOf(r.Function) != op.Query {
		remembered = weigh(job)
	}

	e.mu.Lock()
	unlock()
	delete(e.running, r.ID)
	if remembered.job != nil {
		e.recent.add(remembered, e.History)
	}
	e.mu.Unlock()
	close(job.done)

	if stored {
		e.trimHistory()
	}
}

// kindOf takes a function that only another release knows for an action.
func (e *Engine) kindOf(function string) op.Kind {
	if operation := e.Catalogue[function]; operation != nil {
		return operation.Kind
	}
	return op.Action
}
