package nodes

import (
	"context"
	"fmt"
	"slices"
	"time"

	"saltbridge/saltbridge/kube/node"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

type waitEvictedArgs struct {
	NodeArgs
	Tolerate []string `arg:"tolerate" help:"Workloads not to wait for, as in shop, apps/shop or apps/deployment/shop."`
}

func (f *Family) waitEvictedOperation() *op.Operation {
	return op.Declare(op.Spec[waitEvictedArgs]{
		Info: op.Info{
			Function: "wait_evicted", Kind: op.Action, Timeout: 10 * time.Minute,
			Help: "Wait until the workloads that a drain took pods from are available again.\n\n" +
				"A drain with `note_workloads` notes its Deployments, StatefulSets and ReplicaSets on the node. Each must have as many " +
				"pods available as before the drain, or as it wants if that is fewer. Call this after `uncordon`, since a pod may need " +
				"that very node. Once all are back, the note is removed.",
			Example: "worker-1 timeout=15m",
		},
		Plan:    f.planWaitEvicted,
		Recover: op.StartAfresh,
	})
}

func (f *Family) planWaitEvicted(ctx context.Context, call *op.Call, args *waitEvictedArgs) (*op.Plan, error) {
	client, current, err := f.readNode(ctx, call, args.NodeArgs)
	if err != nil {
		return nil, err
	}
	noted, err := current.Evicted()
	if err != nil {
		return nil, err
	}
	awaited := slices.DeleteFunc(slices.Clone(noted), func(w node.Workload) bool { return slices.ContainsFunc(args.Tolerate, w.Is) })
	data := map[string]any{"workloads": workloadNames(awaited)}
	plan := &op.Plan{Result: op.Result{Comment: fmt.Sprintf("Evicted workloads to wait for: %d.", len(awaited)), Data: data}}
	if len(noted) == 0 {
		return plan, nil
	}
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		err := node.AwaitWorkloads(ctx, client, awaited, func(lacking string) { call.Progressf("%s", lacking) })
		if err != nil {
			return op.Result{Data: data}, kubeapi.Error(fmt.Errorf("cannot confirm the workloads evicted from node %s: %w", current.Name, err))
		}
		_, _, err = node.Change(ctx, client, current, node.ForgetEvicted)
		return op.Result{Comment: fmt.Sprintf("Evicted workloads that are available again: %d.", len(awaited)), Data: data}, kubeapi.Error(err)
	}
	return plan, nil
}

func workloadNames(workloads []node.Workload) []string {
	names := []string{}
	for _, workload := range workloads {
		names = append(names, workload.String())
	}
	return names
}
