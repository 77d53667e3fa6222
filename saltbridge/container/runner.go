package container

import (
	"context"
	"errors"
	"fmt"
	"time"

	"saltbridge/saltbridge/run"
	"saltbridge/saltbridge/wait"
)

// MaxStopTimeout keeps stopping, collecting and removing under a minute.
const MaxStopTimeout = 30 * time.Second

const (
	// stepTimeout is how long a step may go on after the run's context has ended.
	stepTimeout = 9 * time.Second
	// glanceTimeout bounds a look that the run can do without.
	glanceTimeout = 2 * time.Second
)

// Runner takes one container from creation to removal. It starts the command
// at most once, and waits out restarts of the engine.
type Runner struct {
	Engine Engine
	Run    *Run
	// Save stores Run durably.
	Save func() error
	// Finish is called after the exit, with the logs saved and the container
	// still there; Save follows it. After a crash it may be called again.
	Finish func(ctx context.Context)
	// HandsOver reports whether ctx ended so that another process can Recover
	// the run. The container is then left as it is.
	HandsOver func(ctx context.Context) bool
	// Unfinished, if set, is called on finding that the container has not
	// exited. It may end the run's context.
	Unfinished func()
	Progress   func(message string)
	Orphans    Orphans
	// Detach, if set, is told of each relay, to keep it from being killed with this process.
	Detach func(pid int)

	// Leftover says why the container could not be removed. That is no failure
	// of the run, which a caller would repeat.
	Leftover error
	// unstarted is true once a created container is known never to have started.
	unstarted bool
	// justCreated is true while there is no need to ask the engine for the phase.
	justCreated bool
	// secrets are known only to the process that created the container.
	secrets run.Secrets
}

// MayHaveRun is false only when the command is known not to have begun.
func (r *Runner) MayHaveRun() bool { return r.Run.Created && !r.unstarted }

// MayStillRun reports whether the command was neither seen to end nor removed.
func (r *Runner) MayStillRun() bool { return r.MayHaveRun() && r.Run.Exit == nil && r.Leftover != nil }

// Complete runs the container, calls Finish, and removes it.
func (r *Runner) Complete(ctx context.Context, spec *Spec) error {
	r.secrets = spec.Secrets
	if streams := r.Run.Streams; streams != nil {
		streams.HasSecrets, streams.HasStdin = !r.secrets.Empty(), r.secrets.Stdin != ""
	}
	r.Orphans.remove(ctx, r.Engine, r.Run.Instance)
	if err := r.Save(); err != nil {
		return err
	}
	if err := r.create(ctx, spec); err != nil {
		// The engine may still be serving a request that was given up.
		if ctx.Err() != nil {
			defer r.Orphans.add(r.Run)
		}
		r.unstarted = true
		return r.conclude(ctx, err)
	}
	return r.resume(ctx)
}

// Recover continues from another process's last Save. It waits for the engine,
// which after a reboot may come up later than this process.
func (r *Runner) Recover(ctx context.Context, connect func(context.Context) (Engine, error)) error {
	// A run that is canceled meanwhile must still be stopped.
	patient, cancel := wait.Outlast(ctx, stepTimeout)
	defer cancel()
	err := retryOutages(patient, r.Progress, func(error) bool { return !r.HandsOver(ctx) }, func() (err error) {
		r.Engine, err = connect(patient)
		return err
	})
	switch {
	case err == nil:
		return r.resume(ctx)
	case r.HandsOver(ctx):
		return context.Cause(ctx)
	}
	r.abandon(err)
	switch {
	case !r.Run.Created:
		return ErrNeverStarted
	case r.Run.Finished:
		return nil
	}
	return fmt.Errorf("cannot adopt the container %s: %w", r.Run.Name, err)
}

func (r *Runner) resume(ctx context.Context) error {
	if !r.Run.Created {
		// The engine may still be serving the dead process's request.
		defer r.Orphans.add(r.Run)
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
	if r.Run.Exit != nil && !r.Run.Finished {
		err = errors.Join(err, r.finish(ctx))
	}
	return r.conclude(ctx, err)
}

func (r *Runner) create(ctx context.Context, spec *Spec) error {
	// A request that is abandoned half way may still take effect later.
	patient, cancel := wait.Outlast(ctx, stepTimeout)
	defer cancel()
	again := false
	err := r.retry(ctx, func() error {
		if again {
			if err := r.Engine.remove(patient, r.Run); err != nil {
				return err
			}
		}
		again = true
		if err := r.Engine.create(patient, r.Run, spec); err != nil {
			return err
		}
		return r.startRelay(patient, nil)
	})
	if err != nil {
		return fmt.Errorf("cannot create the container: %w", err)
	}
	r.Run.Created, r.justCreated = true, true
	return r.Save()
}

// await starts the container if that has not happened, and learns its exit for good.
func (r *Runner) await(ctx context.Context) error {
	ctx = untimed{ctx}
	patient, cancel := wait.Outlast(ctx, stepTimeout)
	defer cancel()
	return r.retry(ctx, func() error {
		for r.Run.Exit == nil {
			// Asked after the phase, this would also hold of a container that has just exited.
			unattended := r.lacksRelay()
			now, err := r.inspect(ctx)
			if err == nil && now.phase != exited && now.phase != gone && r.Unfinished != nil {
				r.Unfinished()
				err = ctx.Err()
			}
			switch {
			case err != nil:
				return fmt.Errorf("cannot inspect the container: %w", err)
			case now.phase == gone:
				return fmt.Errorf("the engine no longer has the container: %w", ErrLost)
			case now.phase == exited:
				r.Run.Exit = &now.exit
				if r.Engine.keepsExit() {
					return nil
				}
				return r.Save()
			case now.phase == created && r.Run.Stopped:
				r.unstarted = true
				return nil
			case unattended:
				if err := r.replaceRelay(ctx, now.phase); err != nil {
					return err
				}
			}
			if now.phase == created {
				if err := r.Engine.start(patient, r.Run); err != nil {
					r.unstarted = patient.Err() == nil && !errors.Is(err, ErrLost) && !r.Engine.isOutage(err)
					return fmt.Errorf("cannot start the container: %w", err)
				}
			}
			r.Progress("Running as " + r.Run.Name)
			if err := r.wait(ctx); err != nil {
				return fmt.Errorf("cannot wait for the container: %w", err)
			}
		}
		return nil
	})
}

func (r *Runner) inspect(ctx context.Context) (status, error) {
	if r.justCreated && ctx.Err() == nil {
		r.justCreated = false
		return status{phase: created}, nil
	}
	return r.Engine.inspect(ctx, r.Run)
}

// stop ends a container whose time is up.
func (r *Runner) stop(ctx context.Context) error {
	if !r.Run.Stopped && r.hasExited(ctx) {
		return r.Save()
	}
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
		return fmt.Errorf("cannot stop the container: %w", err)
	}
	return errors.New("the container had not started yet")
}

// hasExited notes an exit that came while no process was waiting for it.
func (r *Runner) hasExited(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), glanceTimeout)
	defer cancel()
	if now, err := r.Engine.inspect(ctx, r.Run); err == nil && now.phase == exited {
		r.Run.Exit = &now.exit
	}
	return r.Run.Exit != nil
}

func (r *Runner) signalAndAwait(ctx context.Context, signal string, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	// This fails when it is not running, which await then finds out.
	_ = r.retry(ctx, func() error { return r.Engine.signal(ctx, r.Run, signal) })
	return r.await(ctx)
}

func (r *Runner) finish(ctx context.Context) error {
	patient, cancel := wait.Outlast(ctx, stepTimeout)
	defer cancel()
	if err := r.retry(patient, func() error { return r.saveLogs(patient) }); err != nil {
		return fmt.Errorf("the container exited with code %d, but cannot save its log: %w", r.Run.Exit.Code, err)
	}
	r.Finish(patient)
	if patient.Err() != nil {
		return fmt.Errorf("the container exited with code %d, but its results were still being read: %w", r.Run.Exit.Code, ctx.Err())
	}
	r.Run.Finished = true
	return r.Save()
}

// conclude removes the container, whatever went before.
func (r *Runner) conclude(ctx context.Context, before error) error {
	if before != nil && r.HandsOver(ctx) {
		return context.Cause(ctx)
	}
	patient, cancel := wait.Outlast(ctx, stepTimeout)
	defer cancel()
	err := r.retry(patient, func() error { return r.Engine.remove(patient, r.Run) })
	switch {
	case err == nil:
		if r.Run.Streams != nil {
			// What stays goes with the job's record.
			_ = r.Run.relay().Clear()
		}
		return before
	case r.HandsOver(ctx):
		return context.Cause(ctx)
	}
	r.abandon(err)
	return before
}

func (r *Runner) abandon(cause error) {
	r.Orphans.add(r.Run)
	r.Leftover = fmt.Errorf("cannot remove the container %s; the next run will: %w", r.Run.Name, cause)
}

// retry repeats step for as long as the engine is away.
func (r *Runner) retry(ctx context.Context, step func() error) error {
	return retryOutages(ctx, r.Progress, r.Engine.isOutage, step)
}
