package ops

import (
	"context"
	"errors"
	"fmt"
	"time"

	"saltbridge/saltbridge/install"
	"saltbridge/saltbridge/op"
)

type rollbackArgs struct {
	Name string `arg:"name,required,path" help:"The destination, as extract or install_tools was given it."`
}

func rollbackOps(h *Host) []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[rollbackArgs]{
		Info: op.Info{
			Function: "rollback", State: "rolled_back", Kind: op.State, Timeout: 5 * time.Minute,
			Codes: installCodes, Redelivers: true, RunsOnFullDisk: true,
			Help: `Restore what the last change to a destination replaced.

It needs no network and no image. Files that the change added are removed. A
second call changes nothing.

The state is meant for onfail. It takes back only a change that was made in the
same Salt run, so an unrelated failure never downgrades a healthy node.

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
		Locks:   func(args *rollbackArgs) []string { return destinationLocks(args.Name) },
		Plan:    h.planRollback,
		Recover: h.recoverInstall,
	})}
}

func (h *Host) planRollback(ctx context.Context, call *op.Call, args *rollbackArgs) (*op.Plan, error) {
	if call.StateID != "" && call.RunID == "" {
		return nil, op.Errorf(op.Refused, "cannot roll back %s: the state does not say which Salt run it is part of", args.Name)
	}
	installer, err := h.settledInstaller(ctx, call, args.Name)
	if err != nil {
		return nil, err
	}
	plan, err := installer.PlanRollback(ctx, args.Name, call.RunID)
	switch {
	case errors.Is(err, install.ErrNoChange), errors.Is(err, install.ErrOtherRun):
		return &op.Plan{Result: op.Result{Comment: fmt.Sprintf("Nothing to roll back at %s: %v", args.Name, err)}}, nil
	case err != nil:
		return nil, fmt.Errorf("cannot roll back %s: %w", args.Name, err)
	}
	report := fileReport{destination: args.Name, done: "Rolled back", pending: "Would roll back", same: "is already as it was before its last change"}
	return filePlan(call, plan, nil, report), nil
}
