package services

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/kubelet"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/units"
	"saltbridge/saltbridge/systemd"
)

type flagsArgs struct {
	Name   string   `arg:"name" default:"kubelet" help:"The kubelet's unit."`
	Binary string   `arg:"binary,required,path" help:"The new kubelet, wherever it was staged or unpacked."`
	Ignore []string `arg:"ignore" help:"Flags that will be gone by the time that it starts."`
}

func (a *flagsArgs) Validate() (err error) {
	for i, flag := range a.Ignore {
		a.Ignore[i] = kubelet.FlagName(flag)
	}
	a.Name, err = systemd.UnitName(a.Name)
	return err
}

func flagsOperation() *op.Operation {
	return op.Declare(op.Spec[flagsArgs]{
		Info: op.Info{
			Function: "check_kubelet_flags", Kind: op.Query, Timeout: 2 * time.Minute, Codes: units.Codes,
			Help: "Check that a new kubelet has every flag that the running one was given.\n\n" +
				"A kubelet exits on a flag that it does not know. This asks the new program, without starting it, and fails " +
				"with the flags' names, which the data has under `unknown`. The kubelet's configuration file is not checked.",
			Example: "binary=/opt/kubernetes-1.35/kubelet",
		},
		Plan: func(ctx context.Context, _ *op.Call, args *flagsArgs) (*op.Plan, error) {
			manager, err := systemd.Connect(ctx)
			if err != nil {
				return nil, err
			}
			defer manager.Close()
			status, err := manager.Status(ctx, args.Name)
			if err != nil {
				return nil, err
			}
			return checkFlags(ctx, status, args)
		},
	})
}

func checkFlags(ctx context.Context, status systemd.Status, args *flagsArgs) (*op.Plan, error) {
	command := kubelet.CommandOf(status)
	if len(command) == 0 {
		return nil, op.Errorf(op.NotFound, "%s starts no program; name the kubelet's unit", args.Name)
	}
	flags := slices.DeleteFunc(command.Flags(), func(flag string) bool { return slices.Contains(args.Ignore, flag) })
	if !command.IsKubelet() {
		// They are a wrapper's own.
		flags = nil
	}
	version, unknown, err := kubelet.UnknownFlags(ctx, args.Binary, flags)
	if err != nil {
		return nil, err
	}
	plan := &op.Plan{Result: op.Result{Data: map[string]any{"version": version, "unknown": append([]string{}, unknown...)}}}
	if !status.Running() || !command.IsKubelet() {
		plan.Warnings = []string{fmt.Sprintf("No kubelet runs in %s, so flags from variables or from a wrapper were not checked.", args.Name)}
	}
	if len(unknown) > 0 {
		return plan, op.Errorf(op.Refused, "kubelet %s does not have %s, so it would not start; take that out of the command line of %s",
			version, strings.Join(unknown, ", "), args.Name)
	}
	plan.Comment = fmt.Sprintf("Kubelet %s has all %d flags of %s.", version, len(flags), args.Name)
	return plan, nil
}
