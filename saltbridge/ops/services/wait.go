package services

import (
	"context"
	"fmt"
	"time"

	"saltbridge/saltbridge/check"
	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kubelet"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/units"
	"saltbridge/saltbridge/service"
	"saltbridge/saltbridge/systemd"
)

// serviceWait is what makes a unit ready.
type serviceWait struct {
	Unit      string         `json:"unit"`
	StableFor time.Duration  `json:"stable_for"`
	Probe     *service.Probe `json:"probe,omitempty"`
	Kubelet   *KubeletWait   `json:"kubelet,omitempty"`
}

// serviceFacts lets Recover finish the wait, and never repeat a launch.
type serviceFacts struct {
	Wait serviceWait `json:"wait"`
	// Previous is the invocation that the launch replaces.
	Previous string  `json:"previous"`
	Changes  changes `json:"changes"`
	// ProbeWithheld says that there was a probe, which might hold a secret.
	ProbeWithheld bool `json:"probe_withheld,omitempty"`
	// OnlyWaits says that the changes are made, and that nothing is launched.
	OnlyWaits bool `json:"only_waits,omitempty"`
}

func (w serviceWait) facts(made changes) serviceFacts {
	facts := serviceFacts{Wait: w, Changes: made}
	if w.Probe != nil && !w.Probe.Public() {
		facts.Wait.Probe, facts.ProbeWithheld = nil, true
	}
	return facts
}

// await takes a nil launch when nothing was started, and a nil inspection when
// nothing is known of the unit's earlier runs.
func (j *job) await(
	ctx context.Context, w serviceWait, launch *systemd.Launch, in *service.Inspection,
) (systemd.Status, kubelet.Proof, error) {
	var readiness kubelet.Readiness
	if k := w.Kubelet; k != nil {
		readiness = kubelet.Readiness{
			Node: k.Node, Version: k.Version, HealthURL: k.HealthURL, Inspection: in,
			Connect: func(s systemd.Status) (*kube.Client, error) { return k.client(j.family.Cluster, j.call, s) },
		}
	}
	status, err := service.Await(ctx, j.manager, service.Goal{
		Unit: w.Unit, Launch: launch, StableFor: w.StableFor,
		Progress: func(missing string) { j.call.Progressf("waiting for %s: %s", w.Unit, missing) },
		Checks: func(s systemd.Status) (checks []check.Check) {
			if w.Kubelet != nil {
				checks = readiness.Checks(s)
			}
			if w.Probe != nil {
				checks = append(checks, check.Of("probe", w.Probe.Check))
			}
			return checks
		},
	})
	return status, readiness.Proof, err
}

func (w serviceWait) result(made changes, status systemd.Status, launch *systemd.Launch, proof kubelet.Proof) op.Result {
	if launch != nil && launch.Skipped {
		made.Started = false
	}
	result := op.Result{
		Changes: op.ChangesOf(made),
		Comment: w.Unit + " is ready",
		Data:    data(status, made.Started || made.Restarted != ""),
	}
	if made.some() {
		result.Comment = fmt.Sprintf("%s was %s, and is ready", w.Unit, made)
	}
	if proof.Node != "" {
		result.Comment += fmt.Sprintf(" as node %s at %s", proof.Node, proof.Version)
		result.Data["node"], result.Data["version"] = proof.Node, proof.Version
	}
	return result
}

func (f *Family) recoverService(ctx context.Context, call *op.Call, recorded op.Facts) (op.Result, error) {
	var facts serviceFacts
	if err := recorded.Decode(&facts); err != nil {
		return op.Result{}, err
	}
	finish := func(manager *systemd.Manager, launch *systemd.Launch) (op.Result, error) {
		j := &job{family: f, call: call, manager: manager}
		status, proof, err := j.await(ctx, facts.Wait, launch, nil)
		if err == nil && facts.ProbeWithheld {
			err = op.Errorf(op.Interrupted, "cannot check the probe of %s, since the job was interrupted "+
				"and its record keeps no probe that could hold a secret; "+
				"the unit was %s and is up, and ensure_service checks it without another restart",
				facts.Wait.Unit, facts.Changes)
		}
		return facts.Wait.result(facts.Changes, status, launch, proof), err
	}
	if !facts.OnlyWaits {
		return units.AdoptLaunch(ctx, facts.Wait.Unit, facts.Previous, finish)
	}
	manager, err := systemd.Connect(ctx)
	if err != nil {
		return op.Result{Changes: op.ChangesOf(facts.Changes)}, err
	}
	defer manager.Close()
	return finish(manager, nil)
}

func data(s systemd.Status, started bool) map[string]any {
	return map[string]any{"unit": s.Unit, "state": s.ActiveState, "pid": s.MainPID, "invocation": s.Invocation, "started": started}
}
