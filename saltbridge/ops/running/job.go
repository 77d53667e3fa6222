package running

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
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
	// Harvest judges the run and saves its results. A crash may repeat it.
	Harvest(ctx context.Context, job *Job) (op.Result, error)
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
	// Collecting holds the changes that a harvest was about to make, which its
	// repeat after a crash would no longer find.
	Collecting map[string]any `json:"collecting,omitempty"`

	// The rest is what harvest returned.
	Result  op.Result `json:"result,omitzero"`
	Failure string    `json:"failure,omitempty"`
	Code    op.Code   `json:"code,omitempty"`
}

type Job struct {
	Facts
	owner  *Runner
	call   *op.Call
	Runner container.Runner
	// masker is nil in an adopted job, which has only the relay's masked logs to tell of.
	masker *run.Masker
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
		Harvest:    job.harvest,
		HandsOver:  op.ShuttingDown,
		Unfinished: call.KeepDeadline,
		Progress:   func(message string) { call.Progress(op.Progress{Message: job.masker.Text(message)}) },
		Strays:     container.Strays(filepath.Join(r.StraysDir, string(facts.Runtime))),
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

func (j *Job) harvest(ctx context.Context) {
	var err error
	j.Result, err = j.Task.Harvest(ctx, j)
	err = errors.Join(err, j.recordOnce(err))
	for i, warning := range j.Result.Warnings {
		j.Result.Warnings[i] = j.masker.Text(warning)
	}
	if err != nil {
		j.Failure, j.Code = j.masker.Text(err.Error()), (&op.Operation{Info: op.Info{Codes: Codes}}).CodeOf(err)
	}
}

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

// conclude adds the exit and the logs to what harvest returned.
func (j *Job) conclude(runErr error) (op.Result, error) {
	if errors.Is(runErr, container.ErrNeverStarted) {
		return op.Result{}, op.ErrUndone
	}
	runErr = j.masker.Error(runErr)
	result := op.Result{Comment: j.Result.Comment, Warnings: j.Result.Warnings, Changes: map[string]any{}}
	result.Data = map[string]any{"container": j.Run.Name, "runtime": j.Runtime, "image": j.Image, "digest": j.Digest, "started": j.Runner.MayHaveRun()}
	maps.Copy(result.Data, j.Result.Data)
	maps.Copy(result.Changes, j.Result.Changes)
	if len(j.Created) > 0 {
		result.Changes["created"] = j.Created
	}
	if j.Runner.Leftover != nil {
		result.Warnings = append(result.Warnings, j.masker.Text(j.Runner.Leftover.Error()))
	}
	if j.Runner.MayHaveRun() {
		result.Changes["ran"] = j.Image
	}
	if j.Runner.MayStillRun() {
		runErr = fmt.Errorf("%w; %w", runErr, op.ErrNotStopped)
	}
	if exit := j.Run.Exit; exit != nil {
		result.Changes["exit_code"], result.Data["exit_code"] = exit.Code, exit.Code
		result.Data["out_of_memory"] = exit.OutOfMemory
	}
	var excerpts string
	// A relay has saved what a container printed before it was lost, too.
	if j.Run.Exit != nil || j.Run.Streams != nil && j.Runner.MayHaveRun() {
		excerpts = j.describeLogs(&result)
	}
	if runErr == nil && j.Failure != "" {
		runErr = &op.Error{Code: j.Code, Err: errors.New(j.Failure)}
	}
	if runErr != nil {
		return result, fmt.Errorf("%w%s", runErr, excerpts)
	}
	return result, nil
}

// describeLogs adds both streams to the result, and returns their ends for a comment.
func (j *Job) describeLogs(result *op.Result) string {
	stdout, stderr, err := j.Run.Outputs()
	if err != nil {
		result.Warnings = append(result.Warnings, err.Error())
	}
	if streams := j.Run.Streams; streams != nil {
		gaps := streams.Warnings()
		result.Warnings = append(result.Warnings, gaps...)
		result.Data["log_complete"] = len(gaps) == 0 && err == nil
		result.Data["stdout_dropped"], result.Data["stderr_dropped"] = streams.StdoutDropped, streams.StderrDropped
	}
	return DescribeOutput(result, "stdout", stdout) + DescribeOutput(result, "stderr", stderr)
}

// DescribeOutput adds a stream to the result, and returns its end for a comment.
func DescribeOutput(result *op.Result, name string, output run.Output) string {
	result.Data[name], result.Data[name+"_file"], result.Data[name+"_truncated"] = output.Tail, output.File, output.Truncated()
	if strings.TrimSpace(output.Tail) == "" {
		return ""
	}
	result.Changes[name] = output.LastLines(50)
	return fmt.Sprintf("\n%s ends:\n%s", name, output.LastLines(20))
}
