package nodes

import (
	"context"
	"fmt"
	"strings"
	"time"

	"saltbridge/saltbridge/kube/node"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

type checkDrainsArgs struct {
	Nodes []string `arg:"nodes" help:"The nodes. When unset: all."`
	kubeapi.KubeArgs
	DrainSwitches
}

func (f *Family) checkDrainsOperation() *op.Operation {
	return op.Declare(op.Spec[checkDrainsArgs]{
		Info: op.Info{
			Function: "check_drains", Kind: op.Query, Timeout: 2 * time.Minute,
			Help: "Check that many nodes could be drained, and change nothing.\n\n" +
				"It takes the switches of `drain`, lists the pods once, and fails with every node and pod that needs a switch which is not set. " +
				"The data's `nodes` gives for each the pods to `evict`, and the `refusal` or null. Disruption budgets are not tried.",
			Example: "nodes=[worker-1,worker-2] ignore_daemonsets=true",
		},
		Plan: f.planCheckDrains,
	})
}

func (f *Family) planCheckDrains(ctx context.Context, call *op.Call, args *checkDrainsArgs) (*op.Plan, error) {
	client, all, err := f.listNodes(ctx, call, args.KubeArgs)
	if err != nil {
		return nil, err
	}
	lower(args.Nodes)
	names, missing := choose(all, args.Nodes)
	if len(missing) > 0 {
		return nil, op.Errorf(op.NotFound, "%w: %s", node.ErrUnknown, strings.Join(missing, ", "))
	}
	checks, err := node.CheckDrains(ctx, client, names, args.options())
	if err != nil {
		return nil, kubeapi.Error(err)
	}
	described := map[string]any{}
	var refusals []string
	for _, name := range names {
		checked := checks[name]
		data := map[string]any{"evict": append([]string{}, checked.Evict...), "refusal": nil}
		if checked.Refusal != nil {
			data["refusal"] = checked.Refusal.Error()
			refusals = append(refusals, fmt.Sprintf("cannot drain node %s: %v", name, checked.Refusal))
		}
		described[name] = data
	}
	plan := &op.Plan{Result: op.Result{Data: map[string]any{"nodes": described}}}
	if len(refusals) > 0 {
		return plan, op.Errorf(op.Refused, "%s", strings.Join(refusals, "\n"))
	}
	plan.Comment = fmt.Sprintf("Nodes that can be drained: %d.", len(names))
	return plan, nil
}
