package services

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/units"
	"saltbridge/saltbridge/systemd"
)

// serviceJob brings one unit to readiness.
type serviceJob struct {
	family *Family
	call   *op.Call
	args   *ServiceArgs
	// always restarts a unit that has no other reason to.
	always bool
	// kubelet is nil for other units.
	kubelet *kubeletJob

	manager *systemd.Manager
}

// serviceSurvey is what a unit needs.
type serviceSurvey struct {
	status     systemd.Status
	inspection *systemd.Inspection
	reload     bool
	// enable is nil when the links are as they should be.
	enable *bool
	// restartFor is empty unless the unit runs and must be restarted.
	restartFor []string
	warnings   []string
}

func (s *serviceSurvey) launches() bool { return !s.status.Running() || len(s.restartFor) > 0 }

func (s *serviceSurvey) launchChange() map[string]any {
	switch {
	case !s.status.Running():
		return map[string]any{"started": true}
	case len(s.restartFor) > 0:
		return map[string]any{"restarted": strings.Join(s.restartFor, "; ")}
	}
	return nil
}

func (j *serviceJob) plan(ctx context.Context) (*op.Plan, error) {
	return units.PlanWithSystemd(ctx, func(manager *systemd.Manager) (*op.Plan, error) {
		j.manager = manager
		survey, err := j.survey(ctx)
		if err == nil && j.call.Test && j.kubelet != nil {
			err = j.kubelet.guard(ctx, survey)
		}
		if err != nil {
			return nil, err
		}
		changes := map[string]any{}
		if survey.reload {
			changes["reloaded"] = true
		}
		if survey.enable != nil {
			changes["enabled"] = *survey.enable
		}
		atRisk := maps.Clone(changes)
		maps.Copy(changes, survey.launchChange())
		comment := j.args.Name + " is running; a dry run does not check that it is ready"
		if len(changes) > 0 {
			comment = fmt.Sprintf("%s would be %s", j.args.Name, serviceDeeds(changes))
		}
		return &op.Plan{
			Result: op.Result{Changes: changes, Comment: comment, Data: serviceData(survey.status, false), Warnings: survey.warnings},
			AtRisk: atRisk,
			Apply:  func(ctx context.Context) (op.Result, error) { return j.apply(ctx, survey) },
		}, nil
	})
}

func (j *serviceJob) survey(ctx context.Context) (*serviceSurvey, error) {
	status, err := j.manager.Status(ctx, j.args.Name)
	if err != nil {
		return nil, err
	}
	s := &serviceSurvey{status: status}
	if s.reload, err = j.manager.NeedsReload(ctx, status); err != nil {
		return nil, err
	}
	switch unusable := status.Usable(); {
	case unusable == nil, s.reload:
	case errors.Is(unusable, systemd.ErrNoUnit) && j.call.Foresees():
		s.warnings = append(s.warnings, status.Unit+" does not exist yet; an earlier state must install it")
	default:
		return nil, unusable
	}
	if s.enable, err = j.linksToChange(ctx, status); err != nil {
		return nil, err
	}
	if s.inspection, err = j.family.Ledger.Inspect(status, j.args.RestartOn); err != nil {
		return nil, err
	}
	optional := j.args.RestartOnOptional
	if j.kubelet != nil {
		optional = slices.Concat(optional, kubeletCommandOf(status).Credentials())
	}
	if err := s.inspection.AddOptional(optional); err != nil {
		return nil, err
	}
	for _, lost := range s.inspection.Warnings {
		s.warnings = append(s.warnings, lost+"; if one has changed since, restart it")
	}
	for _, path := range s.inspection.Absent {
		s.warnings = append(s.warnings, fmt.Sprintf("%s, in restart_on, does not exist", path))
	}
	if process, found := kubeletProcessOf(status); j.kubelet != nil && found && process.PID != status.MainPID && s.inspection.Binary == "" {
		// A wrapper may stay the main process.
		s.inspection.Binary = systemd.ReplacedBinary(process.PID)
	}
	if status.Running() {
		s.restartFor = j.restartReasons(s.inspection)
	}
	s.reload = s.reload || s.launches() && s.inspection.Redefined
	return s, nil
}

func (j *serviceJob) linksToChange(ctx context.Context, status systemd.Status) (enable *bool, err error) {
	if enable = j.args.Enable; enable == nil && j.always {
		return nil, nil
	}
	enable = cmp.Or(enable, new(true))
	if differ, err := j.manager.LinksDiffer(ctx, status, *enable); !differ {
		return nil, err
	}
	return enable, nil
}

func (j *serviceJob) restartReasons(in *systemd.Inspection) (reasons []string) {
	if j.call.Triggered {
		reasons = append(reasons, "a watched state changed")
	} else if j.always {
		reasons = append(reasons, "a restart was asked for")
	}
	if in.Binary != "" {
		reasons = append(reasons, in.Binary+" was replaced")
	}
	for _, path := range in.Changed {
		reasons = append(reasons, path+" changed")
	}
	return reasons
}

func (j *serviceJob) apply(ctx context.Context, s *serviceSurvey) (result op.Result, err error) {
	result = op.Result{Changes: map[string]any{}, Data: serviceData(s.status, false)}
	if s.reload {
		if err := j.manager.Reload(ctx); err != nil {
			return result, err
		}
		result.Changes["reloaded"] = true
		if s, err = j.survey(ctx); err == nil {
			err = s.status.Usable()
		}
	}
	if err == nil && j.kubelet != nil {
		err = j.kubelet.guard(ctx, s)
	}
	if err != nil {
		return result, err
	}
	result.Warnings = s.warnings
	if s.enable != nil {
		if err := j.manager.SetEnabled(ctx, s.status, *s.enable); err != nil {
			return result, err
		}
		result.Changes["enabled"] = *s.enable
	}
	wait := j.waitFor(s)
	var launch *systemd.Launch
	if s.launches() {
		launch, err = j.launch(ctx, s, wait, result.Changes)
	} else if len(result.Changes) > 0 {
		err = j.call.Record(serviceFacts{Changes: result.Changes, OnlyWaits: true}.with(wait))
	}
	if err != nil {
		return result, err
	}
	status, proof, err := wait.await(ctx, j.family, j.call, j.manager, launch, s.inspection)
	if err == nil && j.kubelet != nil {
		// Only a running kubelet's command line has its variables expanded.
		command := kubeletCommandOf(status)
		err = s.inspection.Adopt(command.Credentials(), launch != nil && command.MayBootstrap())
	}
	if err == nil {
		err = s.inspection.Settle(status, proof.Node)
	}
	result = wait.result(result.Changes, status, launch, proof)
	result.Warnings = s.warnings
	if launch == nil && len(s.inspection.Unrecorded) > 0 {
		result.Comment += "; it is taken to have started with the present " + strings.Join(s.inspection.Unrecorded, ", ")
	}
	return result, err
}

// launch adds to changes once systemd has taken the job.
func (j *serviceJob) launch(ctx context.Context, s *serviceSurvey, wait serviceWait, changes map[string]any) (*systemd.Launch, error) {
	// The guard may have waited long, and the run to replace is the latest.
	status, err := j.manager.Status(ctx, s.status.Unit)
	if err != nil {
		return nil, err
	}
	facts := serviceFacts{Previous: status.Invocation, Changes: maps.Clone(changes)}.with(wait)
	maps.Copy(facts.Changes, s.launchChange())
	if err := errors.Join(j.call.Record(facts), s.inspection.BeforeLaunch(status)); err != nil {
		return nil, err
	}
	launch, err := j.manager.Launch(ctx, status)
	if err == nil {
		maps.Copy(changes, facts.Changes)
	}
	return launch, err
}

func (j *serviceJob) waitFor(s *serviceSurvey) serviceWait {
	wait := serviceWait{Unit: s.status.Unit, StableFor: j.args.StableFor}
	if j.args.Probe != nil {
		wait.Probe = &j.args.Probe.Probe
	}
	if j.kubelet != nil {
		wait.Kubelet = &j.kubelet.args.KubeletWait
	}
	return wait
}
