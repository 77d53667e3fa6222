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
	plan := &op.Plan{Result: report{node: current, changes: changes{Unschedulable: cordoned}}.result()}
	plan.Comment, plan.AtRisk = fmt.Sprintf("Node %s would be cordoned.", current.Name), plan.Changes
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		done := report{node: current}
		err := done.cordon(ctx, client, args.Owner)
		return done.result(), err
	}
	return plan, nil
}

// cordon cordons the node, and reports that. After an error, the node's state is unknown.
func (r *report) cordon(ctx context.Context, client *kube.Client, owner string) error {
	after, err := node.Cordon(ctx, client, r.node, owner)
	if err != nil {
		r.node = node.Node{}
		return kubeapi.Error(err)
	}
	if !r.node.Cordoned && after.CordonOwner == owner {
		r.changes.Unschedulable = cordoned
	}
	r.node = after
	return nil
}

func (f *Family) planUncordon(ctx context.Context, call *op.Call, args *uncordonArgs) (*op.Plan, error) {
	client, current, err := f.readNode(ctx, call, args.NodeArgs)
	if err != nil {
		return nil, err
	}
	unmark := node.Unmark(args.Owner, args.Force)
	difference, err := current.Preview(unmark)
	if err != nil {
		return nil, fmt.Errorf("%w; force lifts the cordon and drops that record", err)
	}
	planned := report{node: current}
	planned.changes.add(difference)
	plan := &op.Plan{}
	if current.MayUncordon(args.Owner, args.Force) {
		planned.changes.Unschedulable = uncordoned
		plan.Result = planned.result()
		plan.Comment = fmt.Sprintf("Node %s would be uncordoned.", current.Name)
	} else if plan.Result, err = uncordonResult(call, planned, args.Owner); difference.Empty() || call.Test && err != nil {
		return plan, err
	}
	plan.AtRisk = plan.Changes
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		after, err := node.Uncordon(ctx, client, current, args.Owner, args.Force)
		if err != nil {
			return op.Result{}, kubeapi.Error(err)
		}
		done := report{node: after}
		if current.Cordoned && !after.Cordoned {
			done.changes.Unschedulable = uncordoned
		}
		if err := done.edit(ctx, client, unmark); err != nil {
			return done.result(), err
		}
		return uncordonResult(call, done, args.Owner)
	}
	return plan, nil
}

// edit changes the node's marks, and reports that.
func (r *report) edit(ctx context.Context, client *kube.Client, edits ...node.Edit) error {
	after, difference, err := node.Change(ctx, client, r.node, edits...)
	r.node = after
	r.changes.add(difference)
	return kubeapi.Error(err)
}

// uncordonResult makes someone else's cordon a function's failure, and a state's warning.
func uncordonResult(call *op.Call, done report, owner string) (op.Result, error) {
	result, current := done.result(), done.node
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
