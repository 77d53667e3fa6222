package container

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// MaxStopTimeout keeps stopping, harvesting and removing under a minute.
const MaxStopTimeout = 30 * time.Second

// stepTimeout is how long a step may go on after the run's context has ended.
const stepTimeout = 9 * time.Second

// Runner takes one container from creation to removal. It starts the command
// at most once, and waits out restarts of the engine.
type Runner struct {
	Engine Engine
	Run    *Run
	// Save stores Run durably.
	Save func() error
	// Harvest is called after the exit, with the logs saved and the container
	// still there; Save follows it. After a crash it may be called again.
	Harvest func(ctx context.Context)
	// HandsOver reports whether ctx ended so that another process can Adopt
	// the run. The container is then left as it is.
	HandsOver func(ctx context.Context) bool
	Progress  func(message string)
	Strays    Strays

	// Leftover says why the container could not be removed. That is no failure
	// of the run, which a caller would repeat.
	Leftover error
}

// Complete runs the container, harvests it and removes it.
func (r *Runner) Complete(ctx context.Context, spec *Spec) error {
	r.Strays.remove(ctx, r, false)
	if err := r.Save(); err != nil {
		return err
	}
	if err := r.create(ctx, spec); err != nil {
		return r.conclude(ctx, err)
	}
	return r.Adopt(ctx)
}

// Adopt continues from the last Save.
func (r *Runner) Adopt(ctx context.Context) error {
	if !r.Run.Created {
		// The engine may still be serving the dead process's request.
		defer r.Strays.Add(r.Run)
		return r.conclude(ctx, ErrNeverStarted)
	}
	var err error
	if !r.Run.Stopped {
		err = r.await(ctx)
	}
	if ctx.Err() != nil && r.HandsOver(ctx) {
		return context.Cause(ctx)
	}
	if r.Run.Exit == nil && (ctx.Err() != nil || r.Run.Stopped) {
		err = r.stop(ctx)
	}
	if r.Run.Exit != nil && !r.Run.Harvested {
		err = errors.Join(err, r.harvest(ctx))
	}
	return r.conclude(ctx, err)
}

func (r *Runner) create(ctx context.Context, spec *Spec) error {
	// A request that is abandoned half way may still take effect later.
	patient, cancel := outlast(ctx, stepTimeout)
	defer cancel()
	again := false
	err := r.retry(ctx, func() error {
		if again {
			if err := r.Engine.remove(patient, r.Run); err != nil {
				return err
			}
		}
		again = true
		return r.Engine.create(patient, r.Run, spec)
	})
	if err != nil {
		return fmt.Errorf("cannot create the container: %w", err)
	}
	r.Run.Created = true
	return r.Save()
}

// await starts the container if that has not happened, and saves its exit.
func (r *Runner) await(ctx context.Context) error {
	patient, cancel := outlast(ctx, stepTimeout)
	defer cancel()
	return r.retry(ctx, func() error {
		for r.Run.Exit == nil {
			now, err := r.Engine.inspect(ctx, r.Run)
			switch {
			case err != nil:
				return fmt.Errorf("cannot inspect the container: %w", err)
			case now.phase == gone:
				return fmt.Errorf("the engine no longer has the container: %w", ErrLost)
			case now.phase == exited:
				r.Run.Exit = &now.exit
				return r.Save()
			case now.phase == created && r.Run.Stopped:
				return nil
			case now.phase == created:
				if err := r.Engine.start(patient, r.Run); err != nil {
					return fmt.Errorf("cannot start the container: %w", err)
				}
			}
			r.Progress("Running as " + r.Run.Name)
			if err := r.Engine.wait(ctx, r.Run); err != nil {
				return fmt.Errorf("cannot wait for the container: %w", err)
			}
		}
		return nil
	})
}

// stop ends a container whose time is up.
func (r *Runner) stop(ctx context.Context) error {
	r.Progress("Stopping " + r.Run.Name)
	r.Run.Stopped = true
	// A full disk must not keep it running.
	_ = r.Save()
	err := r.signalAndAwait(ctx, r.Run.StopSignal, r.Run.StopTimeout)
	if err != nil {
		err = r.signalAndAwait(ctx, "SIGKILL", stepTimeout)
	}
	switch {
	case r.Run.Exit != nil:
		return nil
	case err != nil:
		return fmt.Errorf("cannot stop the container, which may still be running: %w", err)
	}
	return errors.New("the container had not started yet")
}

func (r *Runner) signalAndAwait(ctx context.Context, signal string, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	// This fails when it is not running, which await then finds out.
	_ = r.retry(ctx, func() error { return r.Engine.signal(ctx, r.Run, signal) })
	return r.await(ctx)
}

func (r *Runner) harvest(ctx context.Context) error {
	patient, cancel := outlast(ctx, stepTimeout)
	defer cancel()
	if err := r.retry(patient, func() error { return r.Engine.saveLogs(patient, r.Run) }); err != nil {
		return fmt.Errorf("the container exited with code %d, but cannot save its log: %w", r.Run.Exit.Code, err)
	}
	r.Harvest(patient)
	if patient.Err() != nil {
		return fmt.Errorf("the container exited with code %d, but its results were still being read: %w", r.Run.Exit.Code, ctx.Err())
	}
	r.Run.Harvested = true
	return r.Save()
}

// conclude removes the container, whatever went before.
func (r *Runner) conclude(ctx context.Context, before error) error {
	if before != nil && r.HandsOver(ctx) {
		return context.Cause(ctx)
	}
	patient, cancel := outlast(ctx, stepTimeout)
	defer cancel()
	err := r.retry(patient, func() error { return r.Engine.remove(patient, r.Run) })
	switch {
	case err == nil:
		r.Strays.remove(patient, r, true)
		return before
	case r.HandsOver(ctx):
		return context.Cause(ctx)
	}
	r.Strays.Add(r.Run)
	r.Leftover = fmt.Errorf("cannot remove the container %s; the next run will: %w", r.Run.Name, err)
	return before
}

// retry repeats step for as long as the engine is away.
func (r *Runner) retry(ctx context.Context, step func() error) error {
	return persist(ctx, r.Progress, r.Engine.isOutage, step)
}

// outlast returns a context that ends some time after ctx does.
func outlast(ctx context.Context, extra time.Duration) (context.Context, context.CancelFunc) {
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(extra):
			cancel()
		case <-patient.Done():
		}
	})
	return patient, func() { stop(); cancel() }
}
