package container

import (
	"context"
	"errors"
	"io"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

// fakeEngine holds containers by name, for orders of events that a real engine
// cannot be made to show.
type fakeEngine struct {
	Engine
	containers map[string]*status
	away       bool
	starts     int
	// endless keeps a started container running until it is signaled.
	endless bool
	// forgetful loses a container's exit with saveLogs, as containerd does.
	forgetful bool
	// step is called before and after each call that changes something.
	step func()
}

func newFakeEngine() *fakeEngine {
	return &fakeEngine{containers: map[string]*status{}, step: func() {}}
}

func (f *fakeEngine) change(do func()) error {
	if f.away {
		return io.EOF
	}
	f.step()
	do()
	f.step()
	return nil
}

func (f *fakeEngine) create(_ context.Context, run *Run, _ *Spec) error {
	return f.change(func() { f.containers[run.Name] = &status{phase: created} })
}

func (f *fakeEngine) inspect(_ context.Context, run *Run) (status, error) {
	if f.away {
		return status{}, io.EOF
	}
	if now := f.containers[run.Name]; now != nil {
		return *now, nil
	}
	return status{phase: gone}, nil
}

func (f *fakeEngine) start(_ context.Context, run *Run) error {
	return f.change(func() { f.starts, f.containers[run.Name].phase = f.starts+1, running })
}

func (f *fakeEngine) wait(ctx context.Context, run *Run) error {
	if deadline, ok := ctx.Deadline(); ok && f.endless {
		// A gRPC server is told the deadline, and may notice it first.
		time.Sleep(time.Until(deadline) - time.Millisecond)
		return context.DeadlineExceeded
	}
	if f.endless {
		<-ctx.Done()
		return ctx.Err()
	}
	return f.change(func() { *f.containers[run.Name] = status{exited, Exit{Code: 7}} })
}

func (f *fakeEngine) signal(_ context.Context, run *Run, _ string) error {
	return f.change(func() { *f.containers[run.Name] = status{exited, Exit{Code: 143}} })
}

func (f *fakeEngine) keepsExit() bool { return !f.forgetful }

func (f *fakeEngine) saveLogs(_ context.Context, run *Run) error {
	return f.change(func() {
		if f.forgetful {
			*f.containers[run.Name] = status{phase: gone}
		}
	})
}

func (f *fakeEngine) remove(_ context.Context, run *Run) error {
	return f.change(func() { delete(f.containers, run.Name) })
}

func (f *fakeEngine) isOutage(err error) bool { return errors.Is(err, io.EOF) }

func (f *fakeEngine) connect(ctx context.Context) (Engine, error) {
	if f.away {
		return nil, io.EOF
	}
	return f, ctx.Err()
}

// runnerOf returns a new process's runner for the saved run.
func runnerOf(engine *fakeEngine, saved *Run, orphans string) *Runner {
	run := *saved
	return &Runner{
		Engine: engine, Run: &run, Orphans: Orphans(orphans),
		Save: func() error {
			engine.step()
			*saved = run
			return nil
		},
		Finish: func(context.Context) {}, HandsOver: func(context.Context) bool { return false }, Progress: func(string) {},
	}
}

func canceled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func TestACrashAtAnyStepRunsTheCommandOnceOrProvablyNever(t *testing.T) {
	t.Run("the engine keeps the exit", func(t *testing.T) { crashAtEachStep(t, false) })
	t.Run("the engine forgets it", func(t *testing.T) { crashAtEachStep(t, true) })
}

func crashAtEachStep(t *testing.T, forgetful bool) {
	for crashAt, crashed := 1, true; crashed; crashAt++ {
		engine, saved, steps := newFakeEngine(), &Run{Name: "a"}, 0
		engine.forgetful = forgetful
		engine.step = func() {
			if steps++; steps == crashAt {
				panic("crash")
			}
		}
		func() {
			defer func() { crashed = recover() != nil }()
			_ = runnerOf(engine, saved, t.TempDir()).Complete(t.Context(), &Spec{})
		}()
		engine.step = func() {}
		next := runnerOf(engine, saved, t.TempDir())
		err := next.Recover(t.Context(), engine.connect)
		never := errors.Is(err, ErrNeverStarted) && engine.starts == 0
		once := err == nil && engine.starts == 1 && next.Run.Exit.Code == 7 && next.Run.Finished
		if never == once || next.MayHaveRun() != once || len(engine.containers) > 0 {
			t.Errorf("a crash at step %d: %v, %d starts, %+v, left %v", crashAt, err, engine.starts, next.Run, engine.containers)
		}
	}
}

func TestACancelBeforeTheAdoptionStopsOnlyWhatStillRuns(t *testing.T) {
	for before, wantCode := range map[status]int{{phase: running}: 143, {phase: exited}: 0} {
		engine, wantStopped := newFakeEngine(), before.phase == running
		engine.containers["a"] = &before
		runner := runnerOf(engine, &Run{Name: "a", Created: true}, t.TempDir())
		err := runner.Recover(canceled(), engine.connect)
		if err != nil || runner.Run.Exit.Code != wantCode || runner.Run.Stopped != wantStopped || len(engine.containers) > 0 {
			t.Errorf("%v, %+v, left %v", err, runner.Run, engine.containers)
		}
	}
}

func TestATimeoutStopsAndFinishsThoughTheEngineIsQuickerToNoticeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		engine := newFakeEngine()
		engine.endless = true
		runner := runnerOf(engine, &Run{Name: "a", StopTimeout: time.Second}, t.TempDir())
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if err := runner.Complete(ctx, &Spec{}); err != nil || !runner.Run.Stopped || !runner.Run.Finished {
			t.Errorf("%v, %+v", err, runner.Run)
		}
	})
}

func TestARunWhoseEngineStaysAwayAdmitsItAndIsRemovedByTheNext(t *testing.T) {
	for name, run := range map[string]func(context.Context, *Runner, *fakeEngine) error{
		"its own": func(ctx context.Context, r *Runner, engine *fakeEngine) error {
			engine.endless, r.Progress = true, func(string) { engine.away = true }
			return r.Complete(ctx, &Spec{})
		},
		"an adopted one": func(ctx context.Context, r *Runner, engine *fakeEngine) error {
			engine.containers["a"], engine.away, r.Run.Created = &status{phase: running}, true, true
			return r.Recover(ctx, engine.connect)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			engine, orphans, began := newFakeEngine(), t.TempDir(), time.Now()
			runner := runnerOf(engine, &Run{Name: "a", StopTimeout: MaxStopTimeout}, orphans)
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			if err := run(ctx, runner, engine); err == nil || !runner.MayStillRun() || time.Since(began) > time.Hour+time.Minute {
				t.Errorf("%s: %v after %v, %+v", name, err, time.Since(began), runner)
			}
			engine.away, engine.endless = false, false
			if err := runnerOf(engine, &Run{Name: "b"}, orphans).Complete(t.Context(), &Spec{}); err != nil || len(engine.containers) > 0 {
				t.Errorf("after %s: %v, left %v", name, err, engine.containers)
			}
		})
	}
}

func TestAStrayIsRememberedForAsLongAsItMayAppear(t *testing.T) {
	engine, orphans := newFakeEngine(), Orphans(t.TempDir())
	note := string(orphans) + "/late"
	orphans.add(&Run{Name: "late"})
	orphans.remove(t.Context(), engine, "")

	engine.containers["late"] = &status{phase: created}
	if err := os.Chtimes(note, time.Time{}, time.Now().Add(-2*slowestCreation)); err != nil {
		t.Fatal(err)
	}
	orphans.remove(t.Context(), engine, "")
	if _, err := os.Stat(note); err == nil || len(engine.containers) > 0 {
		t.Errorf("its note: %v; left %v", err, engine.containers)
	}
}
