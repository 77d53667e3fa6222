// Package units holds what the operations on systemd units share.
package units

import (
	"context"

	"saltbridge/saltbridge/hook"
	"saltbridge/saltbridge/kubelet"
	"saltbridge/saltbridge/netfilter"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/service"
	"saltbridge/saltbridge/systemd"
)

// Codes is Info.Codes for services, the kubelet, hooks and redirects.
var Codes = map[error]op.Code{
	systemd.ErrUnavailable:  op.Unavailable,
	systemd.ErrNoUnit:       op.NotFound,
	systemd.ErrUnusable:     op.Refused,
	service.ErrFailed:       op.Unhealthy,
	hook.ErrForeign:         op.Conflict,
	hook.ErrFaulty:          op.BadArgument,
	hook.ErrFailed:          op.ExitStatus,
	netfilter.ErrTaken:      op.Conflict,
	netfilter.ErrOverruled:  op.Conflict,
	netfilter.ErrNoIptables: op.Unavailable,
	netfilter.ErrNoAddress:  op.NotFound,
	kubelet.ErrBinary:       op.Refused,
	kubelet.ErrSkew:         op.Refused,
}

// Lock names the lock of a unit.
func Lock(unit string) []string { return []string{"unit:" + unit} }

// PlanWithSystemd gives a plan a connection that lasts until its release.
func PlanWithSystemd(ctx context.Context, plan func(*systemd.Manager) (*op.Plan, error)) (*op.Plan, error) {
	manager, err := systemd.Connect(ctx)
	if err != nil {
		return nil, err
	}
	planned, err := plan(manager)
	if err != nil {
		manager.Close()
		return nil, err
	}
	planned.Release = manager.Close
	return planned, nil
}

// AdoptLaunch finishes a dead job's launch, if systemd ever got it.
func AdoptLaunch(
	ctx context.Context, unit, previous string, finish func(*systemd.Manager, *systemd.Launch) (op.Result, error),
) (op.Result, error) {
	manager, err := systemd.Connect(ctx)
	if err != nil {
		return op.Result{}, err
	}
	defer manager.Close()
	launch := &systemd.Launch{Previous: previous}
	if began, err := manager.AwaitLaunch(ctx, unit, launch); err != nil {
		return op.Result{}, err
	} else if !began {
		return op.Result{}, op.ErrUndone
	}
	return finish(manager, launch)
}
