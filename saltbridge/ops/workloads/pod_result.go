package workloads

import (
	"errors"
	"fmt"
	"strings"

	"saltbridge/saltbridge/kube/pod"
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
	pod.ErrCannotExecute: op.Failed,
}

type podOutcome struct {
	pod.State
	// Created is false when the pod was refused.
	Created  bool     `json:"created"`
	Failure  string   `json:"failure,omitempty"`
	Code     op.Code  `json:"code,omitempty"`
	LogFile  string   `json:"log_file,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

func (o *podOutcome) fail(err error) {
	o.Failure, o.Code = err.Error(), op.CodeOf(kubeapi.Error(err))
	for sentinel, code := range podCodes {
		if errors.Is(err, sentinel) {
			o.Code = code
		}
	}
}

// failure is nil for a success.
func (o *podOutcome) failure() error {
	if o.Failure == "" {
		return nil
	}
	return &op.Error{Code: o.Code, Err: errors.New(o.Failure)}
}

func (o *podOutcome) warn(err error) {
	if err != nil {
		o.Warnings = append(o.Warnings, err.Error())
	}
}

// takeFrom learns the end of a pod that another host has finished and removed.
func (o *podOutcome) takeFrom(seen *podonce.Outcome, ended pod.Run) {
	o.ExitCode, o.Failure, o.Code = seen.ExitCode, "", ""
	if !seen.Succeeded {
		o.fail(op.Errorf(op.ExitStatus, "pod %s failed, and its first container exited with code %d", ended, *seen.ExitCode))
	}
	o.LogGaps = []string{"another host finished the run while this one was away"}
}

func (j *podJob) result(failure error) (op.Result, error) {
	outcome := j.Outcome
	var log run.Output
	if outcome.LogFile != "" {
		var err error
		log, err = run.ReadOutput(outcome.LogFile)
		outcome.warn(err)
	}
	result := op.Result{Warnings: outcome.Warnings}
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
	result.Changes = map[string]any{"pod": j.Run.String(), "exit_code": outcome.ExitCode}
	result.Data = map[string]any{
		"started": true, "pod": j.Run.Name, "namespace": j.Run.Namespace, "node": outcome.Node, "image_id": outcome.ImageID,
		"exit_code": outcome.ExitCode, "out_of_memory": outcome.OOMKilled, "log_complete": len(outcome.LogGaps) == 0,
	}
	excerpt := running.DescribeOutput(&result, "log", log)
	if failure != nil {
		return result, fmt.Errorf("%w%s", failure, excerpt)
	}
	result.Comment = fmt.Sprintf("Pod %s exited with code %d.", j.Run, *outcome.ExitCode)
	return result, nil
}
