package workloads

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/pod"
	"saltbridge/saltbridge/kube/podonce"
	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/run"
)

const (
	// Format 2 added fields that an older daemon must not ignore. Without them a
	// record means what it did in format 1.
	podFactsFormat = 2
	// With the last read of the log, these bound the clean-up after a timeout or a cancel.
	podRemovalTime = 40 * time.Second
	podRecordTime  = 10 * time.Second
)

// podFacts is what the next daemon needs to adopt a pod.
type podFacts struct {
	Format          int     `json:"format"`
	Kubeconfig      string  `json:"kubeconfig"`
	Context         string  `json:"context"`
	Run             pod.Run `json:"run"`
	SuccessRetcodes []int   `json:"success_retcodes"`
	LogLimit        int64   `json:"log_limit,omitempty"`
	// Once is set if the outcome is to be remembered: in the cluster with
	// InCluster, and otherwise on this host. Format 1 has OnceToken instead.
	Once      *once.Run `json:"once,omitempty"`
	InCluster bool      `json:"in_cluster,omitempty"`
	OnceToken string    `json:"once_token,omitempty"`
	// AnswersWatch says that the cluster's record makes this host's note of a
	// fired watch needless, once it has the outcome.
	AnswersWatch bool `json:"answers_watch,omitempty"`
	// InTheWay marks another host's abandoned run, which must end before this
	// job's own can begin.
	InTheWay bool `json:"in_the_way,omitempty"`
	// Outcome is recorded before the pod, its only other source, is deleted.
	Outcome *podOutcome `json:"outcome,omitempty"`
}

type podJob struct {
	podFacts
	call   *op.Call
	store  once.Store
	runner *pod.Runner
	// manifest is nil for an adopted pod.
	manifest *corev1.Pod
	masker   *run.Masker
	log      podLog
}

func newPodJob(call *op.Call, client *kube.Client, store once.Store, facts podFacts) *podJob {
	j := &podJob{podFacts: facts, call: call, store: store, log: podLog{dir: call.KeepDir, limit: facts.LogLimit}}
	j.Format = podFactsFormat
	j.runner = &pod.Runner{
		Client: client, Run: &j.Run, Accepts: j.accepts, Save: j.save, HandsOver: op.ShuttingDown,
		CreateLog: func() (io.WriteCloser, error) { return j.log.create(j.masker) },
		Progress: func(reason string) {
			call.KeepDeadline()
			call.Progressf("waiting for pod %s: %s", j.Run.Namespace+"/"+j.Run.Name, j.masker.Text(reason))
		},
	}
	return j
}

// prepare makes the manifest that of the job's run.
func (j *podJob) prepare(ctx context.Context, manifest *corev1.Pod, args *podArgs, secrets pod.Secrets) error {
	j.manifest, j.runner.Secrets, j.masker = manifest, secrets, secrets.Input.Masker()
	if err := j.Run.Stamp(manifest, args.Name, j.call.JobID, args.WaitFor); err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok {
		pod.LimitLifetime(manifest, time.Until(deadline))
	}
	return j.Run.Refer(manifest, secrets)
}

func (j *podJob) accepts(exitCode int) bool { return slices.Contains(j.SuccessRetcodes, exitCode) }

func (j *podJob) clusterStore() podonce.Store {
	return podonce.Store{
		Client: j.runner.Client, Namespace: j.Run.Namespace, Name: j.Once.Name,
		Progress: func(message string) { j.call.Progressf("%s", message) },
	}
}

func (j *podJob) save(ctx context.Context) error {
	if err := j.call.Record(j.podFacts); err != nil || !j.InCluster {
		return err
	}
	return j.clusterStore().Save(ctx, j.Run)
}

// attend keeps other hosts from taking the run over, until stop is called.
func (j *podJob) attend(ctx context.Context) (stop func()) {
	if !j.InCluster {
		return func() {}
	}
	return j.clusterStore().Attend(ctx, j.Run)
}

func (j *podJob) complete(ctx context.Context) (op.Result, error) {
	defer j.attend(ctx)()
	state, err := j.runner.Complete(ctx, j.manifest)
	if errors.Is(err, podonce.ErrTakenOver) && j.Run.Unstarted {
		return j.undo(ctx)
	}
	return j.conclude(ctx, state, err)
}

func (f *Family) recoverPod(ctx context.Context, call *op.Call, recorded op.Facts) (op.Result, error) {
	var facts podFacts
	if err := recorded.Decode(&facts); err != nil {
		return op.Result{}, err
	}
	if facts.Format > podFactsFormat {
		return op.Result{}, fmt.Errorf("cannot adopt the pod: its record has format %d, and this saltbridge knows %d; upgrade saltbridge", facts.Format, podFactsFormat)
	}
	client, err := f.Cluster.Client(call, kubeapi.KubeArgs{Kubeconfig: facts.Kubeconfig, Context: facts.Context})
	if err != nil {
		return op.Result{}, op.Errorf(op.Interrupted, "cannot adopt pod %s: %w; %w", facts.Run, err, op.ErrNotStopped)
	}
	return newPodJob(call, client, f.Once, facts).adopt(ctx)
}

// adopt finishes a run that another process has begun.
func (j *podJob) adopt(ctx context.Context) (result op.Result, err error) {
	defer j.attend(ctx)()
	switch {
	case j.Outcome != nil:
		result, err = j.finish(ctx)
	case j.Run.Unstarted:
		return j.undo(ctx)
	default:
		result, err = j.resume(ctx)
	}
	if j.InTheWay && ctx.Err() == nil && !errors.Is(err, op.ErrNotStopped) {
		return op.Result{}, op.ErrUndone
	}
	if j.InTheWay && err == nil {
		return op.Result{}, kube.EndedWhile(ctx.Err(), fmt.Sprintf("the abandoned pod %s had to end first", j.Run))
	}
	return result, err
}

func (j *podJob) resume(ctx context.Context) (op.Result, error) {
	if j.InCluster {
		j.clusterStore().CatchUp(ctx, &j.Run)
	}
	if err := j.runner.ReadSecrets(ctx); err != nil {
		j.log.refusal = fmt.Errorf("it was not read further, since its secrets could not be masked (%w)", err)
	}
	j.masker = j.runner.Secrets.Input.Masker()
	state, err := j.runner.Adopt(ctx)
	return j.conclude(ctx, state, err)
}

// undo clears away a run of which nothing has started.
func (j *podJob) undo(ctx context.Context) (op.Result, error) {
	if err := errors.Join(j.remove(ctx), j.remember(ctx)); err != nil {
		return op.Result{}, op.Errorf(op.Interrupted, "the pod had not started: %w", err)
	}
	return op.Result{}, op.ErrUndone
}

func (j *podJob) conclude(ctx context.Context, state pod.State, err error) (op.Result, error) {
	if err != nil && op.ShuttingDown(ctx) {
		return op.Result{}, errors.Join(j.masker.Error(err), j.call.Record(j.podFacts))
	}
	j.Outcome = &podOutcome{State: state, Created: !j.Run.Unstarted}
	if err := j.verdict(state, err); err != nil {
		j.Outcome.fail(j.masker.Error(err))
	}
	j.log.describe(j.Outcome)
	// On a full disk the pod must go all the same.
	j.Outcome.warn(j.call.Record(j.podFacts))
	return j.finish(ctx)
}

// verdict returns nil for a success.
func (j *podJob) verdict(state pod.State, err error) error {
	switch {
	case err != nil && j.Run.Unstarted:
		return fmt.Errorf("pod %s did not start: %w", j.Run, err)
	case err != nil:
		return fmt.Errorf("pod %s did not complete: %w", j.Run, err)
	case j.accepts(*state.ExitCode):
		return nil
	case state.OOMKilled:
		return op.Errorf(op.ExitStatus, "pod %s ran out of memory, and exited with code %d", j.Run, *state.ExitCode)
	}
	return op.Errorf(op.ExitStatus, "pod %s exited with code %d", j.Run, *state.ExitCode)
}

// finish acts on the outcome. It is safe to repeat.
func (j *podJob) finish(ctx context.Context) (op.Result, error) {
	if j.Outcome.Failure == "" {
		err := j.remember(ctx)
		if err != nil && j.InCluster {
			return j.result(fmt.Errorf("pod %s succeeded, and stays for the next call to record that: %w", j.Run, kubeapi.Error(err)))
		}
		j.Outcome.warn(j.remove(ctx))
		return j.result(err)
	}
	// No other host may run the pod again before this one has stopped.
	err := j.remove(ctx)
	if err != nil && j.Outcome.Created {
		return j.result(fmt.Errorf("%w; %w: %s", j.Outcome.failure(), op.ErrNotStopped, err.Error()))
	}
	j.Outcome.warn(err)
	j.Outcome.warn(j.remember(ctx))
	return j.result(j.Outcome.failure())
}

func (j *podJob) remove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), podRemovalTime)
	defer cancel()
	return j.runner.Remove(ctx)
}

// remember tells the once record how the run has ended.
func (j *podJob) remember(ctx context.Context) error {
	succeeded := j.Outcome != nil && j.Outcome.Failure == ""
	switch {
	case j.InCluster:
		return j.rememberInCluster(ctx, succeeded)
	case succeeded && j.Once != nil:
		warning, err := j.store.Succeeded(*j.Once, j.call.JobID)
		if warning != "" {
			j.Outcome.Warnings = append(j.Outcome.Warnings, warning)
		}
		return err
	case succeeded && j.OnceToken != "":
		return j.store.SucceededInFormat1(j.OnceToken, j.call.JobID)
	}
	return nil
}

func (j *podJob) rememberInCluster(ctx context.Context, succeeded bool) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), podRecordTime)
	defer cancel()
	if j.Run.Unstarted {
		_, err := j.clusterStore().Conclude(ctx, j.Run, false, nil)
		return err
	}
	earlier, err := j.clusterStore().Conclude(ctx, j.Run, succeeded, j.Outcome.ExitCode)
	if err != nil {
		return err
	}
	if earlier != nil && earlier.ExitCode != nil && j.Outcome.ExitCode == nil {
		j.Outcome.takeFrom(earlier, j.Run)
	}
	if j.AnswersWatch {
		j.Outcome.warn((&once.Guard{Store: j.store, Run: *j.Once}).ClearTrigger())
	}
	return nil
}
