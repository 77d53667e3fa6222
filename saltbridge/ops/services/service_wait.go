package services

import (
	"context"
	"fmt"
	"strings"
	"time"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/units"
	"saltbridge/saltbridge/systemd"
)

// serviceWait is what makes a unit ready.
type serviceWait struct {
	Unit      string         `json:"unit"`
	StableFor time.Duration  `json:"stable_for"`
	Probe     *systemd.Probe `json:"probe,omitempty"`
	Kubelet   *KubeletWait   `json:"kubelet,omitempty"`
}

// serviceFacts lets Recover finish the wait, and never repeat a launch.
type serviceFacts struct {
	Wait serviceWait `json:"wait"`
	// Previous is the invocation that the launch replaces.
	Previous string         `json:"previous"`
	Changes  map[string]any `json:"changes"`
	// ProbeWithheld says that there was a probe, which might hold a secret.
	ProbeWithheld bool `json:"probe_withheld,omitempty"`
	// OnlyWaits says that the changes are made, and that nothing is launched.
	OnlyWaits bool `json:"only_waits,omitempty"`
}

func (f serviceFacts) with(wait serviceWait) serviceFacts {
	if f.Wait = wait; wait.Probe != nil && !wait.Probe.Public() {
		f.Wait.Probe, f.ProbeWithheld = nil, true
	}
	return f
}

// await takes a nil launch when nothing was started, and a nil inspection when
// nothing is known of the unit's earlier runs.
func (w serviceWait) await(ctx context.Context, f *Family, call *op.Call, manager *systemd.Manager, launch *systemd.Launch, in *systemd.Inspection) (systemd.Status, kubeletProof, error) {
	goal := systemd.Goal{
		Unit: w.Unit, Launch: launch, StableFor: w.StableFor,
		Progress: func(missing string) { call.Progressf("waiting for %s: %s", w.Unit, missing) },
	}
	kubelet := kubeletCheck{family: f, call: call, wait: w.Kubelet, inspection: in}
	if w.Kubelet != nil {
		goal.Checks = append(goal.Checks, kubelet.heartbeat, kubelet.health)
	}
	if w.Probe != nil {
		goal.Checks = append(goal.Checks, w.Probe.Check)
	}
	status, err := manager.Await(ctx, goal)
	return status, kubelet.proof, err
}

func (w serviceWait) result(changes map[string]any, status systemd.Status, launch *systemd.Launch, proof kubeletProof) op.Result {
	if launch != nil && launch.Skipped {
		delete(changes, "started")
	}
	result := op.Result{
		Changes: changes,
		Comment: w.Unit + " is ready",
		Data:    serviceData(status, changes["started"] != nil || changes["restarted"] != nil),
	}
	if len(changes) > 0 {
		result.Comment = fmt.Sprintf("%s was %s, and is ready", w.Unit, serviceDeeds(changes))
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
		status, proof, err := facts.Wait.await(ctx, f, call, manager, launch, nil)
		if err == nil && facts.ProbeWithheld {
			err = op.Errorf(op.Interrupted, "cannot check the probe of %s, since the job was interrupted and its record keeps no probe "+
				"that could hold a secret; the unit was %s and is up, and ensure_service checks it without another restart",
				facts.Wait.Unit, serviceDeeds(facts.Changes))
		}
		return facts.Wait.result(facts.Changes, status, launch, proof), err
	}
	if !facts.OnlyWaits {
		return units.AdoptLaunch(ctx, facts.Wait.Unit, facts.Previous, finish)
	}
	manager, err := systemd.Connect(ctx)
	if err != nil {
		return op.Result{Changes: facts.Changes}, err
	}
	defer manager.Close()
	return finish(manager, nil)
}

func serviceData(s systemd.Status, started bool) map[string]any {
	return map[string]any{"unit": s.Unit, "state": s.ActiveState, "pid": s.MainPID, "invocation": s.Invocation, "started": started}
}

// serviceDeeds words changes, as in "enabled and restarted (/etc/x changed)".
func serviceDeeds(changes map[string]any) string {
	var deeds []string
	if changes["reloaded"] != nil {
		deeds = append(deeds, "read anew from its files")
	}
	if enabled, changed := changes["enabled"]; changed {
		deeds = append(deeds, map[any]string{true: "enabled", false: "disabled"}[enabled])
	}
	if changes["started"] != nil {
		deeds = append(deeds, "started")
	}
	if why, changed := changes["restarted"]; changed {
		deeds = append(deeds, fmt.Sprintf("restarted (%s)", why))
	}
	return strings.Join(deeds, " and ")
}
