package running

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"time"

	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/installing"
	"saltbridge/saltbridge/run"
	"saltbridge/saltbridge/systemd"
)

// Codes is Info.Codes for operations that run a container.
var Codes = func() map[error]op.Code {
	codes := map[error]op.Code{container.ErrUnsupported: op.BadArgument, container.ErrLost: op.Interrupted, container.ErrNoSource: op.NotFound}
	maps.Copy(codes, installing.Codes)
	return codes
}()

// Task is what an operation makes of a container that has exited. It
// is stored with the job's facts, so it must hold no secret.
type Task interface {
	// Finish judges the run and saves its results. A crash may repeat it.
	Finish(ctx context.Context, job *Job) (op.Result, error)
}

// Facts let the next daemon finish the job as this one would have.
type Facts struct {
	Run     container.Run `json:"run"`
	Runtime image.Via     `json:"runtime"`
	Image   string        `json:"image"`
	Digest  string        `json:"digest"`
	// Once is what a success is remembered as, if it is. A job of format 1 has OnceToken instead.
	Once      *once.Run `json:"once_run,omitempty"`
	OnceToken string    `json:"once,omitempty"`
	Task      Task      `json:"task"`
	// Created names the sources of binds that were made for the run.
	Created []string     `json:"created,omitempty"`
	Mounts  mountTargets `json:"mounts,omitzero"`
	// Collecting holds the changes that a call of Finish was about to make, which its
	// repeat after a crash would no longer find.
	Collecting map[string]any `json:"collecting,omitempty"`

	// The rest is what Finish returned.
	Result  op.Result `json:"result,omitzero"`
	Failure string    `json:"failure,omitempty"`
	Code    op.Code   `json:"code,omitempty"`
}

// Job is one container's run, begun by this process or adopted.
type Job struct {
	Facts
	owner  *Runner
	call   *op.Call
	Runner container.Runner
	// An adopted job has neither secrets nor a masker.
	secrets run.Secrets
	masker  *run.Masker
}

// variablesMasker hides the secrets that the engine is given, and might quote.
func variablesMasker(secrets run.Secrets) *run.Masker {
	secrets.Stdin = ""
	return secrets.Masker()
}

func (r *Runner) newJob(call *op.Call, facts Facts) *Job {
	job := &Job{Facts: facts, owner: r, call: call}
	job.Runner = container.Runner{
		Run:        &job.Run,
		Save:       func() error { return call.Record(&job.Facts) },
		Finish:     job.finish,
		HandsOver:  op.ShuttingDown,
		Unfinished: call.KeepDeadline,
		Progress:   func(message string) { call.Progress(op.Progress{Message: job.masker.Text(message)}) },
		Orphans:    container.Orphans(filepath.Join(r.OrphansDir, string(facts.Runtime))),
		Detach:     job.detachRelay,
	}
	return job
}

// detachRelay keeps systemd from killing the relay when it stops or restarts
// the unit that this process runs in. The run does not wait for it.
func (j *Job) detachRelay(pid int) {
	if os.Getenv("INVOCATION_ID") == "" {
		return
	}
	name := j.Run.Name
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if err := systemd.MoveToScope(ctx, fmt.Sprintf("%s-%d.scope", name, pid), "Output of "+name, pid); err != nil {
			j.owner.Log.Debug("a relay stays in the daemon's unit", "container", name, "error", err)
		}
	}()
}

// Recover is Spec.Recover; task is an empty one of the operation's type.
func (r *Runner) Recover(ctx context.Context, call *op.Call, recorded op.Facts, task Task) (op.Result, error) {
	facts := Facts{Task: task}
	if err := recorded.Decode(&facts); err != nil {
		return op.Result{}, err
	}
	job := r.newJob(call, facts)
	return job.conclude(job.Runner.Recover(ctx, func(ctx context.Context) (container.Engine, error) {
		return container.Connect(ctx, r.Images.Runtimes(), facts.Runtime)
	}))
}

func (j *Job) finish(ctx context.Context) {
	var err error
	j.Result, err = j.Task.Finish(ctx, j)
	err = errors.Join(err, j.recordOnce(err))
	for i, warning := range j.Result.Warnings {
		j.Result.Warnings[i] = j.masker.Text(warning)
	}
	if err != nil {
		j.Failure, j.Code = j.masker.Text(err.Error()), codeOf(err)
	}
}

func codeOf(err error) op.Code { return (&op.Operation{Info: op.Info{Codes: Codes}}).CodeOf(err) }

// ExitError fails a run that was stopped, or whose exit code is not accepted.
func (j *Job) ExitError(accepted bool) error {
	switch exit := j.Run.Exit; {
	case j.Run.Stopped:
		return op.Errorf(op.Interrupted, "the container was still running, and was stopped")
	case j.Run.Streams != nil && j.Run.Streams.StdinCut:
		return op.Errorf(op.Interrupted, "the container exited with code %d, but its stdin was cut short when the process that fed it was ended", exit.Code)
	case accepted:
		return nil
	case exit.OutOfMemory:
		return op.Errorf(op.ExitStatus, "the container ran out of memory, and exited with code %d", exit.Code)
	case exit.Code == 137:
		return op.Errorf(op.ExitStatus, "the container exited with code 137, as when it is killed or its engine restarts")
	default:
		return op.Errorf(op.ExitStatus, "the container exited with code %d", exit.Code)
	}
}
