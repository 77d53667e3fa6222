package workloads

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"saltbridge/saltbridge/kube/pod"
	"saltbridge/saltbridge/kube/podjob"
	"saltbridge/saltbridge/kube/podonce"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/ops/running"
	"saltbridge/saltbridge/run"
)

var podCodes = map[error]op.Code{
	pod.ErrGone:          op.Interrupted,
	pod.ErrStopped:       op.Interrupted,
	pod.ErrStdin:         op.Interrupted,
	pod.ErrImagePull:     op.Unavailable,
	pod.ErrOtherFailed:   op.ExitStatus,
	podjob.ErrExited:     op.ExitStatus,
	pod.ErrCannotExecute: op.Failed,
}

// podCode gives the code of a pod's failure.
func podCode(err error) string {
	for sentinel, code := range podCodes {
		if errors.Is(err, sentinel) {
			return string(code)
		}
	}
	return string(op.CodeOf(kubeapi.Error(err)))
}

// plannedPod is the change that a dry run predicts.
type plannedPod struct {
	Manifest *corev1.Pod `json:"manifest"`
}

// reporting makes a step of a pod's job a plan's Apply. hasKey says that once_key was given.
func reporting(step func(context.Context) (podjob.Result, error), hasKey bool) func(context.Context) (op.Result, error) {
	return func(ctx context.Context) (op.Result, error) {
		ended, err := step(ctx)
		return podResult(ended, err, hasKey)
	}
}

func podResult(ended podjob.Result, err error, hasKey bool) (op.Result, error) {
	switch {
	case errors.Is(err, podjob.ErrUndone):
		return op.Result{}, op.ErrUndone
	case errors.Is(err, podjob.ErrLeftOver):
		return op.Result{}, &op.Error{Code: op.Interrupted, Err: err}
	case ended.Outcome != nil:
		return ownRunResult(ended.Run, ended.Outcome, cmp.Or(kubeapi.Error(err), podFailure(ended)))
	case ended.Shared != nil:
		return sharedRunResult(ended.Run.Namespace, ended.Shared)
	case ended.Local != nil:
		data := map[string]any{"skipped": true, "job": ended.Local.Job}
		return op.Result{Comment: running.DescribeStanding(ended.Local, hasKey), Data: data, Warnings: ended.Warnings}, nil
	}
	return op.Result{}, kubeapi.Error(err)
}

// podFailure is nil for a success.
func podFailure(ended podjob.Result) error {
	if ended.Outcome.Failure == "" {
		return nil
	}
	failure := &op.Error{Code: op.Code(ended.Outcome.Code), Err: errors.New(ended.Outcome.Failure)}
	if ended.NotStopped != nil {
		return fmt.Errorf("%w; %w: %s", failure, op.ErrNotStopped, ended.NotStopped.Error())
	}
	return failure
}

// sharedRunResult reports the outcome of a run that another call has made.
func sharedRunResult(namespace string, outcome *podonce.Outcome) (op.Result, error) {
	data := map[string]any{"job": outcome.Job, "host": outcome.Host}
	if outcome.Succeeded {
		data["skipped"] = true
		comment := fmt.Sprintf("Already succeeded in this cluster, as %s on %s at %s.",
			outcome.Job, outcome.Host, outcome.Finished.Format(time.RFC3339))
		return op.Result{Comment: comment, Data: data}, nil
	}
	code, how := op.Failed, "failed"
	if outcome.ExitCode != nil {
		code, how = op.ExitStatus, fmt.Sprintf("failed, and its first container exited with code %d", *outcome.ExitCode)
	}
	data["exit_code"] = outcome.ExitCode
	return op.Result{Data: data}, op.Errorf(code, "pod %s/%s %s; %s ran it as %s, whose result has the cause and the log",
		namespace, outcome.Pod, how, outcome.Host, outcome.Job)
}

// ranPod is the change that a run reports.
type ranPod struct {
	Pod string `json:"pod"`
	// ExitCode holds an *int, so that a pod without one reports null.
	ExitCode any `json:"exit_code"`
}

func ownRunResult(ran pod.Run, outcome *podjob.Outcome, failure error) (op.Result, error) {
	result := op.Result{Warnings: outcome.Warnings}
	var log run.Output
	if outcome.LogFile != "" {
		var err error
		if log, err = run.ReadOutput(outcome.LogFile); err != nil {
			result.Warnings = append(result.Warnings, err.Error())
		}
	}
	if !outcome.Created {
		return result, failure
	}
	if len(outcome.LogGaps) > 0 {
		result.Warnings = append(result.Warnings, "Part of the log may be missing: "+strings.Join(outcome.LogGaps, "; ")+".")
	}
	if len(outcome.Lingering) > 0 && failure == nil {
		result.Warnings = append(result.Warnings, fmt.Sprintf("Still running after the job, and so stopped: %s. "+
			"Name a container that is part of the job in wait_for, and move a sidecar to initContainers with restartPolicy Always.",
			strings.Join(outcome.Lingering, ", ")))
	}
	result.Changes = op.ChangesOf(ranPod{Pod: ran.String(), ExitCode: outcome.ExitCode})
	result.Data = map[string]any{
		"started": true, "pod": ran.Name, "namespace": ran.Namespace, "node": outcome.Node, "image_id": outcome.ImageID,
		"exit_code": outcome.ExitCode, "out_of_memory": outcome.OOMKilled, "log_complete": len(outcome.LogGaps) == 0,
	}
	excerpt := running.DescribeOutput(&result, "log", log)
	if failure != nil {
		return result, fmt.Errorf("%w%s", failure, excerpt)
	}
	result.Comment = fmt.Sprintf("Pod %s exited with code %d.", ran, *outcome.ExitCode)
	return result, nil
}
