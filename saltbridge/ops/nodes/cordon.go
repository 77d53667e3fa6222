package nodes

import (
	"context"
	"fmt"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/node"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

func (f *Family) planCordon(ctx context.Context, call *op.Call, args *CordonArgs) (*op.Plan, error) {
	client, current, err := f.readNode(ctx, call, args.NodeArgs)
	if err != nil {
		return nil, err
	}
	if current.Cordoned {
		return &op.Plan{Result: report{node: current}.result()}, nil
	}
	plan := planChange(current, cordoned, "cordoned")
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		after, err := cordon(ctx, client, current, args.Owner)
		return after.result(), err
	}
	return plan, nil
}

func planChange(current node.Node, change op.Change, word string) *op.Plan {
	result := report{node: current, changes: changes{Unschedulable: change}}.result()
	result.Comment = fmt.Sprintf("Node %s would be %s.", current.Name, word)
	return &op.Plan{Result: result, AtRisk: result.Changes}
}

func cordon(ctx context.Context, client *kube.Client, before node.Node, owner string) (report, error) {
	after, err := node.Cordon(ctx, client, before, owner)
	if err != nil {
		return report{}, kubeapi.Error(err)
	}
	done := report{node: after}
	if !before.Cordoned && after.CordonOwner == owner {
		done.changes.Unschedulable = cordoned
	}
	return done, nil
}

func (f *Family) planUncordon(ctx context.Context, call *op.Call, args *uncordonArgs) (*op.Plan, error) {
	client, current, err := f.readNode(ctx, call, args.NodeArgs)
	if err != nil {
		return nil, err
	}
	if !current.MayUncordon(args.Owner, args.Force) {
		result, err := uncordonResult(call, current, args.Owner)
		return &op.Plan{Result: result}, err
	}
	plan := planChange(current, uncordoned, "uncordoned")
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		after, err := node.Uncordon(ctx, client, current, args.Owner, args.Force)
		switch {
		case err != nil:
			return op.Result{}, kubeapi.Error(err)
		case after.Cordoned:
			return uncordonResult(call, after, args.Owner)
		}
		return report{node: after, changes: changes{Unschedulable: uncordoned}}.result(), nil
	}
	return plan, nil
}

// uncordonResult makes someone else's cordon a function's failure, and a state's warning.
func uncordonResult(call *op.Call, current node.Node, owner string) (op.Result, error) {
	result := report{node: current}.result()
	if !current.Cordoned {
		return result, nil
	}
	cause := fmt.Sprintf("stays cordoned %s: the cordon does not belong to the owner %q; force lifts it",
		cordonOwnership(current), owner)
	if call.StateID == "" {
		return result, op.Errorf(op.Refused, "node %s %s", current.Name, cause)
	}
	result.Warnings = []string{fmt.Sprintf("Node %s %s", current.Name, cause)}
	return result, nil
}
