package podjob

import (
	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/kube/pod"
	"saltbridge/saltbridge/once"
)

// Format 2 added fields that an older daemon must not ignore. Without them a
// record means what it did in format 1.
const factsFormat = 2

// Facts is what the next daemon needs to adopt a pod.
type Facts struct {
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
	Outcome *Outcome `json:"outcome,omitempty"`
}

// CheckFormat refuses the facts of a later release.
func (f Facts) CheckFormat() error {
	return durable.CheckFormat("the pod's record", f.Format, factsFormat)
}

// Outcome is how a pod's run has ended.
type Outcome struct {
	pod.State
	// Created is false when the pod was refused.
	Created bool `json:"created"`
	// Failure is empty for a success. Code is Engine.CodeOf's word for it.
	Failure  string   `json:"failure,omitempty"`
	Code     string   `json:"code,omitempty"`
	LogFile  string   `json:"log_file,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

func (o *Outcome) warn(err error) {
	if err != nil {
		o.Warnings = append(o.Warnings, err.Error())
	}
}
