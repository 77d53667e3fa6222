package boot

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"saltbridge/saltbridge/hook"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/units"
	"saltbridge/saltbridge/run"
	"saltbridge/saltbridge/systemd"
)

// hookStopTimeout is how long a hook gets to stop once its call has ended.
const hookStopTimeout = 30 * time.Second

func (f *Family) hooks(manager *systemd.Manager) hook.Installer {
	return hook.Installer{Manager: manager, Ledger: f.Ledger, PrivateDir: filepath.Join(f.StateDir, "hooks")}
}

// hookJob installs one hook, and sees it through a run.
type hookJob struct {
	call  *op.Call
	hooks hook.Installer
	// force takes over a foreign unit, and rerun runs a hook that has succeeded.
	force, rerun bool
	// beforeRun, if set, prepares for a run before anything is written.
	beforeRun func(context.Context) error
}

// hookFacts lets Recover learn how a run ended, and never repeat it.
type hookFacts struct {
	Unit     string      `json:"unit"`
	Previous string      `json:"previous"`
	Changes  hookChanges `json:"changes"`
	// Launched is a time before the run could print anything.
	Launched time.Time `json:"launched,omitzero"`
}

// hookComment describes a hook that the call did not run.
func hookComment(unit string, skipped bool) string {
	if skipped {
		return unit + " is installed, and was skipped because one of its conditions was not met"
	}
	return unit + " is installed, and has run"
}

// hookChanges is what a call does to a hook. It is stored in the job's facts.
type hookChanges struct {
	Files    map[string]string `json:"files,omitempty"`
	Enabled  *bool             `json:"enabled,omitempty"`
	Reloaded bool              `json:"reloaded,omitempty"`
	Ran      bool              `json:"ran,omitempty"`
	Stopped  bool              `json:"stopped,omitempty"`
}

// changesOf leaves out the run, which may be skipped.
func changesOf(plan *hook.Plan) hookChanges {
	changes := hookChanges{Files: plan.Files, Reloaded: plan.Reload, Stopped: plan.Stop}
	if plan.Relink {
		changes.Enabled = new(plan.Text != "")
	}
	return changes
}

func (j hookJob) plan(ctx context.Context, spec hook.Hook) (*op.Plan, error) {
	plan, err := j.hooks.PlanInstall(ctx, spec, j.force)
	if err != nil {
		return nil, err
	}
	plan.Run = plan.Run || j.rerun
	changes := changesOf(plan)
	atRisk := op.ChangesOf(changes)
	changes.Ran = plan.Run
	result := op.Result{
		Changes: op.ChangesOf(changes), Comment: hookComment(spec.Unit, plan.Skipped), Data: hookData(spec.Unit, false),
	}
	if len(plan.Files) > 0 {
		result.Warnings, err = hook.Verify(ctx, spec.Unit, plan.Text)
		if err != nil && j.call.IsStateDryRun() && errors.Is(err, hook.ErrNoProgram) {
			result.Warnings = []string{"an earlier state must install the hook's program, or: " + err.Error()}
		} else if err != nil {
			return nil, err
		}
	}
	result.Warnings = append(result.Warnings, plan.Warnings...)
	if plan.Run {
		result.Comment = spec.Unit + " would be installed and run"
	} else if len(result.Changes) > 0 {
		result.Comment = spec.Unit + " would be set up for the next boot"
	}
	return &op.Plan{Result: result, AtRisk: atRisk, Apply: func(ctx context.Context) (op.Result, error) {
		applied, err := j.apply(ctx, plan)
		applied.Warnings = append(applied.Warnings, result.Warnings...)
		return applied, err
	}}, nil
}

func (j hookJob) apply(ctx context.Context, plan *hook.Plan) (op.Result, error) {
	if plan.Run && j.beforeRun != nil {
		if err := j.beforeRun(ctx); err != nil {
			return op.Result{}, err
		}
	}
	facts := hookFacts{Unit: plan.Unit, Changes: changesOf(plan)}
	var launch *systemd.Launch
	err := plan.Install(ctx)
	if err == nil && plan.Run {
		launch, err = j.hooks.Launch(ctx, plan.Unit, func(previous string) error {
			facts.Previous, facts.Launched = previous, time.Now()
			return j.call.Record(facts)
		})
	}
	if err != nil {
		return op.Result{Changes: op.ChangesOf(facts.Changes)}, err
	}
	result, err := j.await(ctx, facts, launch)
	if launch == nil {
		result.Comment = hookComment(plan.Unit, plan.Skipped)
	}
	return result, err
}

func (j hookJob) await(ctx context.Context, facts hookFacts, launch *systemd.Launch) (op.Result, error) {
	finishLog := j.saveLog(ctx, facts)
	output, err := j.hooks.Await(ctx, facts.Unit, launch, func(missing string) {
		j.call.Progressf("waiting for %s: %s", facts.Unit, missing)
	})
	if launch != nil && err != nil && ctx.Err() != nil && !op.ShuttingDown(ctx) {
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), hookStopTimeout)
		defer cancel()
		_, stopErr := j.hooks.Manager.StopAlone(cleanup, facts.Unit)
		err = errors.Join(err, stopErr)
	}
	ran := launch != nil && !launch.Skipped
	facts.Changes.Ran = ran
	result := op.Result{Changes: op.ChangesOf(facts.Changes), Comment: hookComment(facts.Unit, !ran), Data: hookData(facts.Unit, ran)}
	if err := finishLog(); err != nil {
		result.Warnings = []string{"the saved log may be incomplete: " + err.Error()}
	}
	if ran {
		result.Data["output"], result.Comment = output, facts.Unit+" is installed, and ran"
	}
	return result, err
}

// saveLog keeps what a run that this job launched prints, for "logs".
func (j hookJob) saveLog(ctx context.Context, facts hookFacts) (finish func() error) {
	if facts.Launched.IsZero() {
		return func() error { return nil }
	}
	dir, err := j.call.KeepDir()
	if err != nil {
		return func() error { return err }
	}
	return j.hooks.SaveLog(ctx, facts.Unit, facts.Launched, run.LogPath(dir, run.Hook))
}

func hookData(unit string, started bool) map[string]any {
	return map[string]any{"unit": unit, "started": started}
}

func (f *Family) recoverHook(ctx context.Context, call *op.Call, recorded op.Facts) (op.Result, error) {
	var facts hookFacts
	if err := recorded.Decode(&facts); err != nil {
		return op.Result{}, err
	}
	finish := func(manager *systemd.Manager, launch *systemd.Launch) (op.Result, error) {
		return hookJob{call: call, hooks: f.hooks(manager)}.await(ctx, facts, launch)
	}
	return units.AdoptLaunch(ctx, facts.Unit, facts.Previous, finish)
}

func planHookRemoval(ctx context.Context, hooks hook.Installer, unit string, force bool) (*op.Plan, error) {
	plan, err := hooks.PlanRemoval(ctx, unit, force)
	if err != nil {
		return nil, err
	}
	changes := op.ChangesOf(changesOf(plan))
	if len(changes) == 0 {
		return &op.Plan{Result: op.Result{Comment: unit + " is not installed"}}, nil
	}
	return &op.Plan{
		Result: op.Result{Changes: changes, Comment: unit + " would be removed"},
		AtRisk: changes,
		Apply: func(ctx context.Context) (op.Result, error) {
			return op.Result{Changes: changes, Comment: unit + " was removed"}, plan.Remove(ctx)
		},
	}, nil
}
