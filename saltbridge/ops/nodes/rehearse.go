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

type rehearseArgs struct {
	Nodes []string `arg:"nodes" help:"The nodes. When unset: all."`
	kubeapi.KubeArgs
	DrainSwitches
}

func (f *Family) rehearseOperation() *op.Operation {
	return op.Declare(op.Spec[rehearseArgs]{
		Info: op.Info{
			Function: "rehearse_drains", Kind: op.Query, Timeout: 2 * time.Minute,
			Help: "Check that many nodes could be drained, and change nothing.\n\n" +
				"It takes the switches of `drain`, lists the pods once, and fails with every node and pod that needs a switch which is not set. " +
				"The data's `nodes` gives for each the pods to `evict`, and the `refusal` or null. Disruption budgets are not tried.",
			Example: "nodes=[worker-1,worker-2] ignore_daemonsets=true",
		},
		Plan: f.planRehearsal,
	})
}

func (f *Family) planRehearsal(ctx context.Context, call *op.Call, args *rehearseArgs) (*op.Plan, error) {
	client, all, err := f.listNodes(ctx, call, args.KubeArgs)
	if err != nil {
		return nil, err
	}
	lower(args.Nodes)
	names, missing := choose(all, args.Nodes)
	if len(missing) > 0 {
		return nil, op.Errorf(op.NotFound, "%w: %s", node.ErrUnknown, strings.Join(missing, ", "))
	}
	rehearsals, err := node.RehearseDrains(ctx, client, names, args.options())
	if err != nil {
		return nil, kubeapi.Error(err)
	}
	described := map[string]any{}
	var refusals []string
	for _, name := range names {
		rehearsal := rehearsals[name]
		data := map[string]any{"evict": append([]string{}, rehearsal.Evict...), "refusal": nil}
		if rehearsal.Refusal != nil {
			data["refusal"] = rehearsal.Refusal.Error()
			refusals = append(refusals, fmt.Sprintf("cannot drain node %s: %v", name, rehearsal.Refusal))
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
