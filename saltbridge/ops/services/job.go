package services

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"saltbridge/saltbridge/kubelet"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/units"
	"saltbridge/saltbridge/service"
	"saltbridge/saltbridge/systemd"
)

// job brings one unit to readiness.
type job struct {
	family *Family
	call   *op.Call
	args   *ServiceArgs
	// always restarts a unit that has no other reason to.
	always bool
	// kubelet is nil for other units.
	kubelet *kubeletArgs

	manager *systemd.Manager
	// node is the node's name, once guardKubelet has seen the unit.
	node string
}

func (j *job) plan(ctx context.Context) (*op.Plan, error) {
	return units.PlanWithSystemd(ctx, func(manager *systemd.Manager) (*op.Plan, error) {
		j.manager = manager
		needs, err := j.needs(ctx)
		if err == nil && j.call.Test && j.kubelet != nil {
			err = j.guardKubelet(ctx, needs)
		}
		if err != nil {
			return nil, err
		}
		atRisk := changes{Reloaded: needs.Reload, Enabled: needs.Enable}
		planned := atRisk.withLaunch(needs)
		comment := j.args.Name + " is running; a dry run does not check that it is ready"
		if planned.some() {
			comment = fmt.Sprintf("%s would be %s", j.args.Name, planned)
		}
		return &op.Plan{
			Result: op.Result{
				Changes: op.ChangesOf(planned), Comment: comment, Data: data(needs.Status, false), Warnings: needs.Warnings,
			},
			AtRisk: op.ChangesOf(atRisk),
			Apply:  func(ctx context.Context) (op.Result, error) { return j.apply(ctx, needs) },
		}, nil
	})
}

func (j *job) needs(ctx context.Context) (*service.Needs, error) {
	request := service.Request{
		Unit: j.args.Name, Enable: j.args.Enable, MayBeMissing: j.call.IsStateDryRun(),
		RestartOn: j.args.RestartOn, RestartOnOptional: j.args.RestartOnOptional,
	}
	if j.always {
		request.RestartFor = "a restart was asked for"
	} else if request.Enable == nil {
		request.Enable = new(true)
	}
	if j.call.Triggered {
		request.RestartFor = "a watched state changed"
	}
	if j.kubelet != nil {
		request.Inspect = kubelet.Inspect
	}
	return request.Needs(ctx, j.manager, j.family.Ledger)
}

func (j *job) apply(ctx context.Context, needs *service.Needs) (op.Result, error) {
	var made changes
	var launch *systemd.Launch
	err := j.prepare(ctx, needs, &made)
	wait := j.waitFor(needs.Status.Unit)
	switch {
	case err != nil:
	case needs.Launches():
		if launch, err = j.launch(ctx, needs, wait.facts(made.withLaunch(needs))); err == nil {
			made = made.withLaunch(needs)
		}
	case made.some():
		facts := wait.facts(made)
		facts.OnlyWaits = true
		err = j.call.Record(facts)
	}
	if err != nil {
		return op.Result{Changes: op.ChangesOf(made), Data: data(needs.Status, false), Warnings: needs.Warnings}, err
	}
	in := needs.Inspection
	status, proof, err := j.await(ctx, wait, launch, in)
	if err == nil && j.kubelet != nil {
		err = kubelet.AdoptCredentials(status, in, launch != nil)
	}
	if err == nil {
		err = in.Settle(status, proof.Node)
	}
	result := wait.result(made, status, launch, proof)
	result.Warnings = needs.Warnings
	if launch == nil && len(in.Unrecorded) > 0 {
		result.Comment += "; it is taken to have started with the present " + strings.Join(in.Unrecorded, ", ")
	}
	return result, err
}

// prepare does all that comes before a launch. A reload brings needs up to date.
func (j *job) prepare(ctx context.Context, needs *service.Needs, made *changes) error {
	if needs.Reload {
		if err := j.manager.Reload(ctx); err != nil {
			return err
		}
		made.Reloaded = true
		reloaded, err := j.needs(ctx)
		if err != nil {
			return err
		}
		if err := reloaded.Status.Usable(); err != nil {
			return err
		}
		*needs = *reloaded
	}
	if j.kubelet != nil {
		if err := j.guardKubelet(ctx, needs); err != nil {
			return err
		}
	}
	if needs.Enable != nil {
		if err := j.manager.SetEnabled(ctx, needs.Status, *needs.Enable); err != nil {
			return err
		}
		made.Enabled = needs.Enable
	}
	return nil
}

func (j *job) launch(ctx context.Context, needs *service.Needs, facts serviceFacts) (*systemd.Launch, error) {
	// The guard may have waited long, and the run to replace is the latest.
	status, err := j.manager.Status(ctx, needs.Status.Unit)
	if err != nil {
		return nil, err
	}
	facts.Previous = status.Invocation
	if err := errors.Join(j.call.Record(facts), needs.Inspection.BeforeLaunch(status)); err != nil {
		return nil, err
	}
	return j.manager.Launch(ctx, status)
}

func (j *job) waitFor(unit string) serviceWait {
	wait := serviceWait{Unit: unit, StableFor: j.args.StableFor}
	if j.args.Probe != nil {
		wait.Probe = &j.args.Probe.Probe
	}
	if j.kubelet != nil {
		wait.Kubelet = &j.kubelet.KubeletWait
	}
	return wait
}
