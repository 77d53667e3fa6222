package files

import (
	"context"
	"errors"
	"fmt"
	"time"

	"saltbridge/saltbridge/install/fault"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/installing"
)

type rollbackArgs struct {
	Name string `arg:"name,required,path" help:"A destination, a directory above destinations, or a path inside one."`
}

func (f *Family) rollbackOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[rollbackArgs]{
		Info: op.Info{
			Function: "rollback", State: "rolled_back", Kind: op.State, Timeout: 5 * time.Minute,
			Codes: installing.Codes, Redelivers: true, RunsOnFullDisk: true,
			Help: `Restore what the last release at and below a path replaced.

It needs no network and no image. Files that the release added are removed. A
repair of drift is no release. The function fails when there is nothing to
restore, as on a second call.

The state is meant for onfail. It takes back all that the same Salt run changed
there, or reported for an earlier run, and nothing else. So an unrelated failure
never downgrades a healthy node, and the state is then True.

Give the state that installs the destination an ID other than its path, and use
that ID in requisites. Salt also matches them by name, so a requisite on the path
would include this state and form a cycle.`,
			Example: "/usr/bin/hyperkube",
			StateExample: `restore hyperkube:
  saltbridge.rolled_back:
    - name: /usr/bin/hyperkube
    - onfail:
      - saltbridge: kubelet service`,
		},
		Locks:   func(args *rollbackArgs) []string { return installing.Locks(args.Name) },
		Plan:    f.planRollback,
		Recover: f.Installer.Recover,
	})}
}

func (f *Family) planRollback(ctx context.Context, call *op.Call, args *rollbackArgs) (*op.Plan, error) {
	if call.StateID != "" && call.RunID == "" {
		return nil, op.Errorf(op.Refused, "cannot roll back %s: the state does not say which Salt run it is part of", args.Name)
	}
	installer, err := f.Installer.OpenSettled(ctx, call, args.Name)
	if err != nil {
		return nil, err
	}
	plan, err := installer.PlanRollback(ctx, args.Name, call.RunID)
	isState := call.StateID != ""
	nothingThere := errors.Is(err, fault.NoChange) || errors.Is(err, fault.OtherRun)
	switch {
	case nothingThere && isState:
		return &op.Plan{Result: op.Result{Comment: fmt.Sprintf("Nothing to roll back at %s: %v", args.Name, err)}}, nil
	case nothingThere:
		return nil, op.Errorf(op.NotFound, "nothing to roll back at %s: %w; install the version that you want instead",
			args.Name, err)
	case err != nil:
		return nil, fmt.Errorf("cannot roll back %s: %w", args.Name, err)
	}
	report := installing.Report{
		Destination: args.Name, Done: "Rolled back", Pending: "Would roll back", Same: "has nothing to restore or remove",
	}
	planned := installing.Prepare(call, plan, nil, report)
	if len(plan.Changes) == 0 && !isState {
		return planned, op.Errorf(op.NotFound,
			"nothing to roll back at %s: each path is as it was, or has to stay; install the version that you want instead",
			args.Name)
	}
	return planned, nil
}
