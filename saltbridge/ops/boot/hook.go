package boot

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"saltbridge/saltbridge/hook"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
	"saltbridge/saltbridge/ops/pulling"
	"saltbridge/saltbridge/ops/units"
	"saltbridge/saltbridge/scalar"
	"saltbridge/saltbridge/systemd"
)

// HookNameArgs names a hook.
type HookNameArgs struct {
	Name  string `arg:"name,required" help:"The unit, with or without .service."`
	Force bool   `arg:"force" help:"Also act on a unit of that name which saltbridge did not install."`
}

// Validate completes the unit's name.
func (a *HookNameArgs) Validate() (err error) {
	a.Name, err = systemd.UnitName(a.Name)
	if err == nil && (!strings.HasSuffix(a.Name, ".service") || strings.Contains(a.Name, "@")) {
		err = fmt.Errorf("a hook is a service without an instance, and %s is not", a.Name)
	}
	return err
}

type hookArgs struct {
	HookNameArgs
	Command     arg.Command          `arg:"command" help:"The program and its arguments. No shell reads them."`
	Container   op.Document          `arg:"container,image" help:"A container to run instead: a map of the arguments of run_container."`
	Manifest    string               `arg:"manifest" help:"A unit file to install instead, or the lines of its [Service] section."`
	Environment arg.Environment      `arg:"environment" help:"Variables for a command or a manifest. Only root can read them."`
	After       unitsArg             `arg:"after" help:"Units that start first. When unset: network-online.target."`
	Wants       unitsArg             `arg:"wants" help:"Units that are started with it, and may fail. If it comes after network-online.target, that is added, except to an empty list."`
	Before      unitsArg             `arg:"before" help:"Units that wait for it. When unset: containerd, docker and kubelet, as far as it does not come after them."`
	Requires    unitsArg             `arg:"requires" help:"Units that start first, and without which it does not run."`
	RequiredBy  unitsArg             `arg:"required_by" help:"Units that must not start unless it succeeded."`
	RunTimeout  time.Duration        `arg:"run_timeout" default:"5m" help:"How long one run may take, at boot too."`
	Registries  pulling.PillarLogins `arg:"registries" json:"-" help:"Logins by registry, for a container's image. Salt fills this in from the pillar docker-registries."`
	pulling.VerifyArgs

	// containerLogins is taken out of Container, which is stored.
	containerLogins map[string]any
}

func (a *hookArgs) Validate() error {
	given := 0
	for _, isGiven := range []bool{a.Command != nil, a.Container != nil, a.Manifest != ""} {
		if isGiven {
			given++
		}
	}
	switch {
	case given != 1:
		return errors.New("want exactly one of command, container and manifest")
	case a.Container != nil && a.Environment != nil:
		return errors.New("a container's environment belongs inside container")
	case a.Verify != nil && (a.Container == nil || a.Container["verify"] != nil):
		return errors.New("verify is for a container's image; give it once, beside container or inside it")
	case a.RunTimeout < time.Millisecond:
		return errors.New("argument \"run_timeout\": must be more than zero")
	}
	a.Container, a.containerLogins = withoutLogins(a.Container)
	return a.HookNameArgs.Validate()
}

// unitsArg is nil when absent, and empty but not nil for an empty list.
type unitsArg []string

func (*unitsArg) ArgType() string { return "list of units" }

func (u *unitsArg) DecodeArg(value any) error {
	var items []string
	if err := op.DecodeValue(value, &items); err != nil {
		return err
	}
	*u = unitsArg{}
	// As in a unit file, spaces separate names.
	for _, name := range strings.Fields(scalar.Text(strings.Join(items, " "))) {
		unit, err := systemd.UnitName(name)
		if err != nil {
			return err
		}
		*u = append(*u, unit)
	}
	return nil
}

func (f *Family) hookOperations() []*op.Operation {
	return []*op.Operation{
		op.Declare(op.Spec[hookArgs]{
			Info: op.Info{
				Function: "install_hook", State: "hook_installed", Kind: op.State, Timeout: 10 * time.Minute,
				Codes: units.Codes, Redelivers: true,
				Help: "Install a one-shot unit that runs at each boot, and run it now.\n\n" +
					"The unit is verified, installed, enabled, run and awaited. By default it runs once the network is " +
					"online and before Docker, containerd and the kubelet; a `container` runs after its runtime. It runs " +
					"again when it has changed, when its last run failed, or when a `watch` or `listen` fires. A failure " +
					"returns its output, and no other unit is restarted.",
				Example: "raise-limits command='sysctl -w fs.inotify.max_user_watches=524288'",
				StateExample: `mount-scratch:
  saltbridge.hook_installed:
    - command: [/usr/local/sbin/mount-scratch, /var/lib/containerd]
    - required_by:
      - containerd`,
			},
			Locks:   func(args *hookArgs) []string { return units.Lock(args.Name) },
			Plan:    f.planInstallHook,
			Recover: f.recoverHook,
		}),
		op.Declare(op.Spec[HookNameArgs]{
			Info: op.Info{
				Function: "remove_hook", State: "hook_absent", Kind: op.State, Timeout: 5 * time.Minute,
				Codes: units.Codes, Redelivers: true,
				Help: "Stop a hook, and remove its unit.\n\n" +
					"Units that required it keep running. What the hook did is not undone.",
				Example: "raise-limits",
				StateExample: `mount-scratch:
  saltbridge.hook_absent`,
			},
			Locks: func(args *HookNameArgs) []string { return units.Lock(args.Name) },
			Plan: func(ctx context.Context, _ *op.Call, args *HookNameArgs) (*op.Plan, error) {
				return units.PlanWithSystemd(ctx, func(manager *systemd.Manager) (*op.Plan, error) {
					return planHookRemoval(ctx, f.hooks(manager), args.Name, args.Force)
				})
			},
		}),
		f.hookContainerOperation(),
	}
}

func (f *Family) planInstallHook(ctx context.Context, call *op.Call, args *hookArgs) (*op.Plan, error) {
	spec := hook.Hook{
		Unit: args.Name, Command: args.Command, Manifest: args.Manifest, Environment: args.Environment, TimeLimit: args.RunTimeout,
		Order: hook.Order{
			After: args.After, Wants: args.Wants, Before: args.Before, Requires: args.Requires, RequiredBy: args.RequiredBy,
		},
	}
	job := hookJob{call: call, force: args.Force, rerun: call.Triggered}
	if args.Container != nil {
		container, err := f.runContainerIn(&spec, args)
		if err != nil {
			return nil, err
		}
		if err := f.checkSignature(ctx, call, container); err != nil {
			return nil, err
		}
		job.beforeRun = func(ctx context.Context) error {
			if err := f.passOnWatch(call, args); err != nil {
				return err
			}
			return f.pullWithLogin(ctx, call, container)
		}
	}
	return units.PlanWithSystemd(ctx, func(manager *systemd.Manager) (*op.Plan, error) {
		job.hooks = f.hooks(manager)
		return job.plan(ctx, spec)
	})
}
