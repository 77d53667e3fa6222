package controlplane

import (
	"context"
	"errors"
	"fmt"
	"time"

	"saltbridge/saltbridge/etcd"
	"saltbridge/saltbridge/kube/staticpod"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

const staticPodTimeout = 15 * time.Minute

var staticPodCodes = map[error]op.Code{
	staticpod.ErrInvalid:   op.BadArgument,
	staticpod.ErrConflict:  op.Conflict,
	etcd.ErrQuorum:         op.Refused,
	staticpod.ErrNotReady:  op.Unhealthy,
	staticpod.ErrNoKubelet: op.Unavailable,
	staticpod.ErrNoRuntime: op.Unavailable,
	etcd.ErrInvalid:        op.BadArgument,
}

// StaticPods is what the operations on static pods use.
type StaticPods struct {
	Cluster kubeapi.Cluster
	Ledger  staticpod.Ledger
	// RuntimeSocket serves when the kubelet names none.
	RuntimeSocket string
}

func (s StaticPods) ensureOperation() *op.Operation {
	return op.Declare(op.Spec[ensureStaticPodArgs]{
		Info: op.Info{
			Function: "ensure_static_pod", State: "static_pod_running", Kind: op.State,
			Timeout: staticPodTimeout, Codes: staticPodCodes, Redelivers: true,
			Help: `Write a static pod's manifest, or single flags of it, and wait until its pod is ready.

The pod is judged through the container runtime, so no API server is needed. One
that does not come up gives its log, and the old manifest is put back, except
across a minor version of etcd. A member of etcd is stopped only if the quorum
can spare it. The pod is restarted when a watch fires, or a file in restart_on
changes. The data has the pod's name, its UID and its containers' IDs.`,
			Example: "kube-apiserver flags='{audit-log-maxage: 30}'",
			StateExample: `kube-apiserver:
  saltbridge.static_pod_running:
    - flags:
        audit-log-maxage: 30
    - restart_on:
      - /etc/kubernetes/audit-policy.yaml`,
		},
		Locks: (*ensureStaticPodArgs).locks,
		NoteTrigger: func(_ *op.Call, args *ensureStaticPodArgs) error {
			return s.Ledger.DemandRestart(args.path())
		},
		Plan: func(ctx context.Context, call *op.Call, args *ensureStaticPodArgs) (*op.Plan, error) {
			request, err := args.request()
			if err != nil {
				return nil, err
			}
			if call.Triggered {
				request.Restart = staticpod.ReasonWatched
			}
			return s.plan(ctx, call, request, args.EtcdArgs)
		},
		Recover: s.resume,
	})
}

func (s StaticPods) restartOperation() *op.Operation {
	return op.Declare(op.Spec[StaticPodArgs]{
		Info: op.Info{
			Function: "restart_static_pod", Kind: op.Action, Timeout: staticPodTimeout, Codes: staticPodCodes,
			Help: `Restart a static pod, and wait until it is ready.

This is ensure_static_pod with the present manifest, and a restart on every call.`,
			Example: "kube-scheduler",
		},
		Locks: (*StaticPodArgs).locks,
		Plan: func(ctx context.Context, call *op.Call, args *StaticPodArgs) (*op.Plan, error) {
			request := args.request()
			request.Restart = "a restart was asked for"
			return s.plan(ctx, call, request, args.EtcdArgs)
		},
		Recover: s.resume,
	})
}

func (s StaticPods) open(call *op.Call) (*staticpod.Node, error) {
	return staticpod.Open(staticpod.Caller{
		Ledger: s.Ledger, RuntimeSocket: s.RuntimeSocket, HandsOver: op.ShuttingDown,
		Progress: func(message string) { call.Progress(op.Progress{Message: message}) },
		Record:   func(work staticpod.Work) error { return call.Record(work) },
		Warn: func(warning string) {
			if call.Warn != nil {
				call.Warn(warning)
			}
		},
	})
}

func (s StaticPods) plan(ctx context.Context, call *op.Call, request staticpod.Request, etcdArgs EtcdArgs) (*op.Plan, error) {
	node, err := s.open(call)
	if err != nil {
		return nil, err
	}
	plan := &op.Plan{Release: node.Close, RecordsFirst: true}
	request.LooksOnce, request.Etcd = call.Test, etcdArgs.given(s.Cluster, call)
	found, err := node.Plan(ctx, request)
	if err != nil {
		return plan, err
	}
	plan.Changes, plan.Warnings = op.ChangesOf(found.Changes), found.Warnings
	plan.Data = map[string]any{"pod": found.Pod(), "started": false}
	plan.Comment = found.Pod() + " needs no change; a dry run does not check that it is ready."
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		outcome, err := found.Apply(ctx)
		result := staticPodResult(outcome)
		result.Warnings = found.Warnings
		return result, err
	}
	if !call.Test || !found.Acts() {
		return plan, nil
	}
	plan.Comment = fmt.Sprintf("%s would be %s.", found.Pod(), staticPodDeed(found.Changes))
	err = found.CheckAllowed(ctx)
	mayPass := errors.Is(err, etcd.ErrQuorum) && request.WaitFor > 0 || errors.Is(err, staticpod.ErrNoKubelet) && call.IsStateDryRun()
	if mayPass {
		plan.Comment += fmt.Sprintf(" At present, %v.", err)
		return plan, nil
	}
	return plan, err
}

func (s StaticPods) resume(ctx context.Context, call *op.Call, facts op.Facts) (op.Result, error) {
	var work staticpod.Work
	if err := facts.Decode(&work); err != nil {
		return op.Result{}, err
	}
	node, err := s.open(call)
	if err != nil {
		return op.Result{}, err
	}
	defer node.Close()
	outcome, err := node.Resume(ctx, work)
	if errors.Is(err, staticpod.ErrNotBegun) {
		return op.Result{}, op.ErrUndone
	}
	return staticPodResult(outcome), err
}

func staticPodResult(outcome staticpod.Outcome) op.Result {
	result := op.Result{Changes: op.ChangesOf(outcome.Changes), Comment: outcome.Pod + " is ready."}
	acted := len(result.Changes) > 0
	if acted {
		result.Comment = fmt.Sprintf("%s was %s, and is ready.", outcome.Pod, staticPodDeed(outcome.Changes))
	}
	result.Data = map[string]any{"started": acted}
	if outcome.UID != "" {
		result.Data["pod"], result.Data["uid"], result.Data["containers"] = outcome.Pod, outcome.UID, outcome.Containers
	}
	return result
}

func staticPodDeed(changes staticpod.Changes) string {
	switch {
	case changes.Created != "":
		return "created"
	case changes.Restarted != "":
		return "restarted"
	}
	return "replaced"
}
