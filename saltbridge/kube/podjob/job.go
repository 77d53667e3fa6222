// Package podjob runs a pod as a job that outlives the daemon: it records each
// step, adopts what a crash left, saves the log, and applies the rules of once.
package podjob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/pod"
	"saltbridge/saltbridge/kube/podonce"
	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/run"
)

// With the last read of the log, these bound the clean-up after a timeout or a cancel.
const (
	removalTime = 40 * time.Second
	recordTime  = 10 * time.Second
)

var (
	// ErrUndone says that nothing of the job remains, so that it may start afresh.
	ErrUndone = errors.New("nothing of the job has run")
	// ErrLeftOver says that what was prepared for a pod could not be cleared away.
	ErrLeftOver = errors.New("the pod had not started")
	// ErrExited marks an exit code that does not count as success.
	ErrExited = errors.New("exited")
)

// Engine is what a job needs of the process that runs it.
type Engine struct {
	JobID string
	// Record durably stores the job's Facts.
	Record func(facts any) error
	// KeepDir returns the folder for the log.
	KeepDir  func() (string, error)
	Progress func(message string)
	// KeepDeadline holds an adopted job to its caller's timeout.
	KeepDeadline func()
	// ShuttingDown reports whether the context ended for another process to adopt the job.
	ShuttingDown func(context.Context) bool
	// CodeOf names the kind of a failure, which is stored with it.
	CodeOf func(error) string
}

// Result is what a job has to report. At most one of Outcome, Local and Shared is set.
type Result struct {
	// Run is another host's, if this job has taken that over.
	Run pod.Run
	// Outcome is that of the pod that the job has seen to its end.
	Outcome *Outcome
	// NotStopped is why a pod that has failed may still be running.
	NotStopped error
	// Local is this host's earlier success, which made a run needless.
	Local *once.Record
	// Shared is the outcome of a run that another call has made.
	Shared   *podonce.Outcome
	Warnings []string
}

// Job is one call's run of a pod.
type Job struct {
	Facts
	engine  Engine
	client  *kube.Client
	records once.Store
	runner  *pod.Runner
	// manifest is nil for an adopted pod.
	manifest *corev1.Pod
	masker   *run.Masker
	log      logFile
}

// New returns a job to Prepare, or with the facts of an earlier process one to Adopt.
func New(engine Engine, client *kube.Client, records once.Store, facts Facts) *Job {
	j := &Job{Facts: facts, engine: engine, client: client, records: records}
	j.Format, j.log = factsFormat, logFile{dir: engine.KeepDir, limit: facts.LogLimit}
	j.runner = &pod.Runner{
		Client: client, Run: &j.Run, Accepts: j.accepts, Save: j.save, HandsOver: engine.ShuttingDown,
		CreateLog: func() (io.WriteCloser, error) { return j.log.create(j.masker) },
		Progress: func(reason string) {
			engine.KeepDeadline()
			engine.Progress(fmt.Sprintf("waiting for pod %s/%s: %s", j.Run.Namespace, j.Run.Name, j.masker.Text(reason)))
		},
	}
	return j
}

// Prepare makes the manifest that of the job's run. The containers in waitFor
// must finish, as the first one must.
func (j *Job) Prepare(ctx context.Context, manifest *corev1.Pod, name string, waitFor []string, secrets pod.Secrets) error {
	j.manifest, j.runner.Secrets, j.masker = manifest, secrets, secrets.Input.Masker()
	if err := j.Run.Stamp(manifest, name, j.engine.JobID, waitFor); err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok {
		pod.LimitLifetime(manifest, time.Until(deadline))
	}
	return j.Run.Refer(manifest, secrets)
}

// DryRun asks the API server about the pod. It fails only for a pod that is
// wrong in itself: an earlier state may yet make its namespace or its service account.
func (j *Job) DryRun(ctx context.Context) (warnings []string, err error) {
	err = j.runner.DryRun(ctx, j.manifest)
	switch {
	case err == nil:
		return nil, nil
	case (apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)) && !pod.RefusalMayPass(err):
		return nil, j.masker.Error(err)
	}
	return []string{"The API server did not accept the pod in a dry run: " + j.masker.Text(err.Error())}, nil
}

func (j *Job) accepts(exitCode int) bool { return slices.Contains(j.SuccessRetcodes, exitCode) }

func (j *Job) clusterStore() podonce.Store {
	return podonce.Store{Client: j.client, Namespace: j.Run.Namespace, Name: j.Once.Name, Progress: j.engine.Progress}
}

func (j *Job) save(ctx context.Context) error {
	if err := j.engine.Record(j.Facts); err != nil || !j.InCluster {
		return err
	}
	return j.clusterStore().Save(ctx, j.Run)
}

// attend keeps other hosts from taking the run over, until stop is called.
func (j *Job) attend(ctx context.Context) (stop func()) {
	if !j.InCluster {
		return func() {}
	}
	return j.clusterStore().Attend(ctx, j.Run)
}

// Complete runs the prepared pod to its end, and removes it.
func (j *Job) Complete(ctx context.Context) (Result, error) {
	defer j.attend(ctx)()
	state, err := j.runner.Complete(ctx, j.manifest)
	if errors.Is(err, podonce.ErrTakenOver) && j.Run.Unstarted {
		return j.undo(ctx)
	}
	return j.conclude(ctx, state, err)
}

// Adopt finishes a run that another process has begun.
func (j *Job) Adopt(ctx context.Context) (result Result, err error) {
	defer j.attend(ctx)()
	switch {
	case j.Outcome != nil:
		result, err = j.finish(ctx)
	case j.Run.Unstarted:
		return j.undo(ctx)
	default:
		result, err = j.resume(ctx)
	}
	if j.InTheWay && ctx.Err() == nil && result.NotStopped == nil {
		return Result{}, ErrUndone
	}
	if j.InTheWay && err == nil && j.Outcome.Failure == "" {
		return Result{}, kube.EndedWhile(ctx.Err(), fmt.Sprintf("the abandoned pod %s had to end first", j.Run))
	}
	return result, err
}

func (j *Job) resume(ctx context.Context) (Result, error) {
	if j.InCluster {
		j.clusterStore().CatchUp(ctx, &j.Run)
	}
	if err := j.runner.ReadSecrets(ctx); err != nil {
		j.log.refusal = fmt.Errorf("it was not read further, since its secrets could not be masked (%w)", err)
	}
	j.masker = j.runner.Secrets.Input.Masker()
	state, err := j.runner.Adopt(ctx)
	// A runtime that cannot start a command quotes it, with its variables filled in.
	if j.log.refusal != nil && errors.Is(err, pod.ErrCannotExecute) {
		err = fmt.Errorf("a container %w; the cause is not shown, since its secrets could not be masked", pod.ErrCannotExecute)
	}
	return j.conclude(ctx, state, err)
}

// undo clears away a run of which nothing has started.
func (j *Job) undo(ctx context.Context) (Result, error) {
	if err := errors.Join(j.remove(ctx), j.updateOnce(ctx)); err != nil {
		return Result{}, fmt.Errorf("%w: %w", ErrLeftOver, err)
	}
	return Result{}, ErrUndone
}

func (j *Job) conclude(ctx context.Context, state pod.State, err error) (Result, error) {
	if err != nil && j.engine.ShuttingDown(ctx) {
		return Result{}, errors.Join(j.masker.Error(err), j.engine.Record(j.Facts))
	}
	j.Outcome = &Outcome{State: state, Created: !j.Run.Unstarted}
	if err := j.verdict(state, err); err != nil {
		j.fail(j.masker.Error(err))
	}
	j.log.describe(j.Outcome)
	// On a full disk the pod must go all the same.
	j.Outcome.warn(j.engine.Record(j.Facts))
	return j.finish(ctx)
}

// verdict returns nil for a success.
func (j *Job) verdict(state pod.State, err error) error {
	switch {
	case err != nil && j.Run.Unstarted:
		return fmt.Errorf("pod %s did not start: %w", j.Run, err)
	case err != nil:
		return fmt.Errorf("pod %s did not complete: %w", j.Run, err)
	case j.accepts(*state.ExitCode):
		return nil
	case state.OOMKilled:
		return fmt.Errorf("pod %s ran out of memory, and %w with code %d", j.Run, ErrExited, *state.ExitCode)
	}
	return fmt.Errorf("pod %s %w with code %d", j.Run, ErrExited, *state.ExitCode)
}

func (j *Job) fail(err error) { j.Outcome.Failure, j.Outcome.Code = err.Error(), j.engine.CodeOf(err) }

// finish acts on the outcome. It is safe to repeat.
func (j *Job) finish(ctx context.Context) (Result, error) {
	result := Result{Run: j.Run, Outcome: j.Outcome}
	if j.Outcome.Failure == "" {
		err := j.updateOnce(ctx)
		if err != nil && j.InCluster {
			return result, fmt.Errorf("pod %s succeeded, and stays for the next call to record that: %w", j.Run, err)
		}
		j.Outcome.warn(j.remove(ctx))
		return result, err
	}
	// No other host may run the pod again before this one has stopped.
	err := j.remove(ctx)
	if err != nil && j.Outcome.Created {
		result.NotStopped = err
		return result, nil
	}
	j.Outcome.warn(err)
	j.Outcome.warn(j.updateOnce(ctx))
	return result, nil
}

func (j *Job) remove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTime)
	defer cancel()
	return j.runner.Remove(ctx)
}
