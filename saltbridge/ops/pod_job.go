package ops

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/op"
)

const (
	podFactsFormat = 1
	// Together these bound the clean-up after a timeout or a cancel.
	podCreationTime = 2 * time.Second
	podLogTime      = 15 * time.Second
	podRemovalTime  = 40 * time.Second
)

var podCodes = map[error]op.Code{
	kube.ErrPodGone:       op.Interrupted,
	kube.ErrPodStopped:    op.Interrupted,
	kube.ErrImagePull:     op.Unavailable,
	kube.ErrOtherFailed:   op.ExitStatus,
	kube.ErrCannotExecute: op.Failed,
}

// podFacts is what the next daemon needs to adopt a pod.
type podFacts struct {
	Format          int         `json:"format"`
	Kubeconfig      string      `json:"kubeconfig"`
	Context         string      `json:"context"`
	Run             kube.PodRun `json:"run"`
	SuccessRetcodes []int       `json:"success_retcodes"`
	OnceToken       string      `json:"once_token,omitempty"`
	// Outcome is recorded before the pod, its only other source, is deleted.
	Outcome *podOutcome `json:"outcome,omitempty"`
}

type podOutcome struct {
	kube.PodState
	// Created is false when the API server refused the pod.
	Created  bool     `json:"created"`
	Failure  string   `json:"failure,omitempty"`
	Code     op.Code  `json:"code,omitempty"`
	LogFile  string   `json:"log_file,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

func (o *podOutcome) fail(err error) {
	o.Failure, o.Code = err.Error(), op.CodeOf(kubeError(err))
	for sentinel, code := range podCodes {
		if errors.Is(err, sentinel) {
			o.Code = code
		}
	}
}

type podJob struct {
	podFacts
	call   *op.Call
	client *kube.Client
	once   container.Once
}

func (h *Host) recoverPod(ctx context.Context, call *op.Call, facts op.Facts) (op.Result, error) {
	job := &podJob{call: call, once: h.containerOnce()}
	err := facts.Decode(&job.podFacts)
	if err != nil {
		return op.Result{}, err
	}
	if job.Format > podFactsFormat {
		return op.Result{}, fmt.Errorf("cannot adopt the pod: its record has format %d, and this saltbridge knows %d; upgrade saltbridge", job.Format, podFactsFormat)
	}
	if job.client, err = h.kubeClient(call, KubeArgs{Kubeconfig: job.Kubeconfig, Context: job.Context}); err != nil {
		return op.Result{}, op.Errorf(op.Interrupted, "cannot adopt pod %s: %w; %w", job.Run, err, op.ErrNotStopped)
	}
	if job.Outcome != nil {
		return job.finish(ctx)
	}
	return job.await(ctx)
}

func (j *podJob) start(ctx context.Context, manifest *corev1.Pod, logins map[string]image.Credentials) (op.Result, error) {
	if err := j.call.Record(j.podFacts); err != nil {
		return op.Result{}, err
	}
	// A stopping daemon finishes this step: the next one could not tell a pod
	// that was never created from one that ran and was deleted.
	creating, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(podCreationTime, cancel) })()
	err := j.client.StartPod(creating, j.Run, manifest, logins)
	switch {
	case err == nil:
		return j.await(ctx)
	case op.ShuttingDown(ctx):
		return op.Result{}, err
	}
	// A request that was given up may have reached the API server.
	j.Outcome = &podOutcome{Created: creating.Err() != nil}
	j.Outcome.fail(err)
	return j.finish(ctx)
}

func (j *podJob) accepts(exitCode int) bool { return slices.Contains(j.SuccessRetcodes, exitCode) }

func (j *podJob) await(ctx context.Context) (op.Result, error) {
	state, err := j.client.AwaitPod(ctx, j.Run, j.accepts, func(state kube.PodState) {
		j.call.KeepDeadline()
		j.call.Progressf("waiting for pod %s: %s", j.Run, state.Awaited)
	})
	if err != nil && op.ShuttingDown(ctx) {
		return op.Result{}, err
	}
	reading, cancel := context.WithTimeout(context.WithoutCancel(ctx), podLogTime)
	defer cancel()
	j.Outcome = &podOutcome{PodState: state, Created: true}
	switch {
	case err != nil && ctx.Err() != nil && state.Awaited != "":
		err = fmt.Errorf("%w; %s", err, state.Awaited)
		if warning := j.client.LastPodWarning(reading, j.Run); warning != "" {
			err = fmt.Errorf("%w; its last warning: %s", err, warning)
		}
		fallthrough
	case err != nil:
		j.Outcome.fail(fmt.Errorf("pod %s did not complete: %w", j.Run, err))
	case state.OOMKilled && !j.accepts(*state.ExitCode):
		j.Outcome.fail(op.Errorf(op.ExitStatus, "pod %s ran out of memory, and exited with code %d", j.Run, *state.ExitCode))
	case !j.accepts(*state.ExitCode):
		j.Outcome.fail(op.Errorf(op.ExitStatus, "pod %s exited with code %d", j.Run, *state.ExitCode))
	}
	if state.Witness != "" {
		j.warn(j.saveLog(reading))
	}
	// On a full disk the pod must go all the same.
	j.warn(j.call.Record(j.podFacts))
	return j.finish(ctx)
}

func (j *podJob) saveLog(ctx context.Context) error {
	dir, err := j.call.KeepDir()
	if err != nil {
		return fmt.Errorf("cannot save the log: %w", err)
	}
	log, err := j.client.SavePodLog(ctx, j.Run, j.Outcome.Witness, filepath.Join(dir, "pod.log"))
	j.Outcome.LogFile = log.File
	return err
}

func (j *podJob) warn(err error) {
	if err != nil {
		j.Outcome.Warnings = append(j.Outcome.Warnings, err.Error())
	}
}

// finish acts on the outcome. It is safe to repeat.
func (j *podJob) finish(ctx context.Context) (op.Result, error) {
	var failure error
	if j.Outcome.Failure != "" {
		failure = &op.Error{Code: j.Outcome.Code, Err: errors.New(j.Outcome.Failure)}
	} else if j.OnceToken != "" {
		failure = j.once.Remember(j.OnceToken, j.call.JobID)
	}
	removing, cancel := context.WithTimeout(context.WithoutCancel(ctx), podRemovalTime)
	defer cancel()
	if err := j.client.RemovePod(removing, j.Run); failure != nil && err != nil && j.Outcome.Created {
		failure = fmt.Errorf("%w; %w: %s", failure, op.ErrNotStopped, err.Error())
	} else {
		j.warn(err)
	}
	return j.result(failure)
}

func (j *podJob) result(failure error) (op.Result, error) {
	outcome := j.Outcome
	var log container.Output
	if outcome.LogFile != "" {
		var err error
		log, err = container.ReadOutput(outcome.LogFile)
		j.warn(err)
	}
	result := op.Result{Warnings: outcome.Warnings}
	if !outcome.Created {
		return result, failure
	}
	result.Changes = map[string]any{"pod": j.Run.String(), "exit_code": outcome.ExitCode}
	result.Data = map[string]any{
		"started": true, "pod": j.Run.Name, "namespace": j.Run.Namespace, "node": outcome.Node, "image_id": outcome.ImageID,
		"exit_code": outcome.ExitCode, "out_of_memory": outcome.OOMKilled,
	}
	excerpt := describeOutput(&result, "log", log)
	if failure != nil {
		return result, fmt.Errorf("%w%s", failure, excerpt)
	}
	result.Comment = fmt.Sprintf("Pod %s exited with code %d.", j.Run, *outcome.ExitCode)
	return result, nil
}
