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
	// stopping ends when Stop is called.
	stopping  context.Context
	beginStop context.CancelFunc
	// patrolInterval is how soon a daemon notices a job whose process has died.
	patrolInterval time.Duration

	// admitting makes "look for the job, else start it" one step. It is taken
	// before mu.
	admitting sync.Mutex

	mu      sync.Mutex // guards what follows
	running map[string]*job
	// recent holds finished jobs that the store cannot answer for.
	recent      map[string]*job
	recentOrder []*job
	// lastReport holds, by report key, a job whose acknowledgement may be on its way.
	lastReport map[string]*job
}

// Open prepares the engine. It starts nothing: see Recover.
func Open(options Options) (*Engine, error) {
	e := &Engine{
		Options:    options,
		store:      store{dir: filepath.Join(options.Dir.Path, "jobs")},
		reserve:    reserve(filepath.Join(options.Dir.Path, "reserve")),
		slots:      make(chan struct{}, options.MaxJobs),
		running:    map[string]*job{},
		recent:     map[string]*job{},
		lastReport: map[string]*job{},

		patrolInterval: 2 * time.Second,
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
	return e.recent[id]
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

// launch runs work for a job whose lock the caller has taken.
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
	delete(e.recent, id)
	e.workers.Go(func() {
		defer cancel(nil)
		ctx, stop := context.WithDeadline(ctx, deadline)
		defer stop()
		work(ctx)
		e.retire(job, unlock)
	})
	return nil
}

func (e *Engine) retire(job *job, unlock func()) {
	r := job.snapshot()
	job.writing.Lock()
	stored := job.stored
	job.writing.Unlock()

	e.mu.Lock()
	unlock()
	delete(e.running, r.ID)
	// A query or a dry run that is sent again is simply made again.
	answersAgain := !r.Test && e.kindOf(r.Function) != op.Query || job.waitedFor.Load() != nil
	if r.Outcome != nil && (!stored && answersAgain || r.Reports != "") {
		e.remember(r.ID, job)
	}
	e.mu.Unlock()
	close(job.done)

	if stored && e.trimming.TryLock() {
		defer e.trimming.Unlock()
		if err := e.store.trim(e.History, e.isRunning); err != nil {
			e.Log.Warn("cannot trim the job history", "error", err)
		}
		e.reserve.fill()
	}
}

// remember is called with mu held.
func (e *Engine) remember(id string, job *job) {
	e.recent[id] = job
	e.recentOrder = append(e.recentOrder, job)
	if len(e.recentOrder) <= e.History {
		return
	}
	oldest := e.recentOrder[0]
	e.recentOrder[0], e.recentOrder = nil, e.recentOrder[1:]
	r := oldest.snapshot()
	if e.recent[r.ID] == oldest {
		delete(e.recent, r.ID)
	}
	if e.lastReport[r.reportKey()] == oldest {
		delete(e.lastReport, r.reportKey())
	}
}

// kindOf takes a function that only another release knows for an action.
func (e *Engine) kindOf(function string) op.Kind {
	if operation := e.Catalogue[function]; operation != nil {
		return operation.Kind
	}
	return op.Action
}
