package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/op"
)

type rolloutArgs struct {
	Name      string        `arg:"name" help:"A workload, as in daemonset/calico-node; or a label, when the other arguments say what to wait for."`
	Workloads []string      `arg:"workloads" help:"Several workloads, each as kind/name."`
	Namespace string        `arg:"namespace" help:"Where to look. When unset: the context's namespace. With a label for a name and nothing else, all its workloads are awaited."`
	Selector  labelSelector `arg:"selector" help:"Wait for every Deployment, DaemonSet and StatefulSet that matches."`
	KubeArgs

	named []kube.Workload
}

// Validate never lets a mistyped workload pass for a label.
func (a *rolloutArgs) Validate() error {
	texts := a.Workloads
	_, notWorkload := kube.ParseWorkload(a.Name)
	byOthers := a.Selector != "" || len(texts) > 0
	if notWorkload == nil || !byOthers && strings.Contains(a.Name, "/") {
		texts = append([]string{a.Name}, texts...)
	}
	for _, text := range texts {
		workload, err := kube.ParseWorkload(text)
		if err != nil {
			return err
		}
		if !slices.Contains(a.named, workload) {
			a.named = append(a.named, workload)
		}
	}
	switch {
	case len(a.named) > 0 && a.Selector != "":
		return errors.New("name workloads or give a selector, not both")
	case len(a.named) == 0 && a.Selector == "" && a.Namespace == "":
		return errors.New("say what to wait for: a name such as deployment/web, workloads, a selector or a namespace")
	}
	return nil
}

func rolloutOps(h *Host) []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[rolloutArgs]{
		Info: op.Info{
			Function: "wait_rollout", State: "rollout_finished", Kind: op.State, Timeout: 10 * time.Minute,
			Codes: map[error]op.Code{kube.ErrNoWorkload: op.NotFound, kube.ErrRolloutStuck: op.Unhealthy},
			Help: `Wait until Deployments, DaemonSets or StatefulSets have rolled out.

A workload has rolled out when its controller has seen its current generation,
and all its pods are updated and available. The call changes nothing. It fails
at once if nothing matches, or if a Deployment has exceeded its progress
deadline. A dry run does not wait.`,
			Example:      "daemonset/calico-node namespace=kube-system",
			StateExample: "cluster DNS is up:\n  saltbridge.rollout_finished:\n    - namespace: kube-system\n    - selector: k8s-app=kube-dns\n",
		},
		Plan: h.planRollout,
	})}
}

func (h *Host) planRollout(ctx context.Context, call *op.Call, args *rolloutArgs) (*op.Plan, error) {
	client, err := h.kubeClient(call, args.KubeArgs)
	if err != nil {
		return nil, err
	}
	which := kube.Rollouts{Namespace: cmp.Or(args.Namespace, client.Namespace), Workloads: args.named, Selector: string(args.Selector)}
	statuses, err := client.AwaitRollouts(ctx, which, func([]kube.RolloutStatus) bool { return true })
	if err != nil {
		return nil, kubeError(err)
	}
	plan := &op.Plan{Result: rolloutResult(which, statuses)}
	if unfinished := kube.Unfinished(statuses); len(unfinished) > 0 {
		plan.Comment = "Would wait for " + strings.Join(unfinished, "; ") + "."
		plan.Apply = func(ctx context.Context) (op.Result, error) {
			statuses, err := client.AwaitRollouts(ctx, which, func(statuses []kube.RolloutStatus) bool {
				return reportRollouts(call, statuses)
			})
			return rolloutResult(which, statuses), kubeError(err)
		}
	}
	return plan, nil
}

// reportRollouts sends progress, and says whether all have finished.
func reportRollouts(call *op.Call, statuses []kube.RolloutStatus) bool {
	unfinished := kube.Unfinished(statuses)
	if len(unfinished) > 0 {
		call.Progress(op.Progress{
			Message: "waiting for " + strings.Join(unfinished, "; "),
			Done:    int64(len(statuses) - len(unfinished)), Total: int64(len(statuses)), Unit: "workloads",
		})
	}
	return len(unfinished) == 0
}

func rolloutResult(which kube.Rollouts, statuses []kube.RolloutStatus) op.Result {
	names, states := make([]string, len(statuses)), map[string]string{}
	for i, status := range statuses {
		names[i] = status.String()
		states[names[i]] = cmp.Or(status.Missing, "finished")
	}
	return op.Result{
		Comment: fmt.Sprintf("Rolled out in namespace %s: %s.", which.Namespace, strings.Join(names, ", ")),
		Data:    map[string]any{"namespace": which.Namespace, "workloads": states},
	}
}
