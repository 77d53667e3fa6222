package systemd

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
)

// ErrHookFailed says that a hook ran, or should have, and did not succeed.
var ErrHookFailed = errors.New("the hook failed")

// HookPlan is what installing or removing a hook would do.
type HookPlan struct {
	Unit string
	// Text is the unit file; it is empty for a removal.
	Text string
	// Files maps paths to "created", "updated" or "removed".
	Files map[string]string
	// Relink says that the links which start the unit at boot change.
	Relink bool
	// Reload says that systemd has not read the files as they should be.
	Reload bool
	// Run says that the hook has not succeeded, in this boot, as it is now.
	Run bool
	// Skipped says that a condition kept it from running when it was last started.
	Skipped bool
	// Stop says that a unit which is to be removed is not stopped.
	Stop bool
	// Warnings says what was lost with a damaged record.
	Warnings []string

	hooks Hooks
	files []hookFile
}

// PlanInstall changes nothing. With force, it takes over a unit that is not ours.
func (hs Hooks) PlanInstall(ctx context.Context, hook Hook, force bool) (*HookPlan, error) {
	text, textErr := hook.unitText(hs.environmentPath(hook.Unit))
	environment, err := environmentFile(hook.Environment)
	if err = errors.Join(textErr, err); err != nil {
		return nil, fmt.Errorf("cannot install %s: %w: %w", hook.Unit, ErrBadHook, err)
	}
	plan, status, err := hs.plan(ctx, hook.Unit, force, environment, hook.Input, text)
	if err != nil {
		return nil, err
	}
	in, err := hs.Ledger.Inspect(status, hs.paths(hook.Unit))
	if err != nil {
		return nil, err
	}
	plan.Reload = plan.Reload || status.LoadState != "loaded"
	plan.Run = len(plan.Files)+len(in.Changed)+len(in.Unrecorded) > 0 || !status.Running() && !status.succeeded()
	plan.Skipped = status.conditionUnmet
	for _, lost := range in.Warnings {
		plan.Warnings = append(plan.Warnings, lost+"; the hook runs again")
	}
	return plan, nil
}

// PlanRemoval changes nothing. With force, it removes a unit that is not ours.
func (hs Hooks) PlanRemoval(ctx context.Context, unit string, force bool) (*HookPlan, error) {
	plan, status, err := hs.plan(ctx, unit, force, "", "", "")
	if err != nil {
		return nil, err
	}
	if status.File != "" && filepath.Dir(status.File) != unitDir {
		return nil, fmt.Errorf("cannot remove %s, even by force, since its file is not in %s: %w", unit, unitDir, ErrForeign)
	}
	plan.Stop = status.ActiveState != "inactive"
	plan.Reload = len(plan.Files) > 0 || plan.Relink || status.File != ""
	return plan, nil
}

func (hs Hooks) plan(ctx context.Context, unit string, force bool, environment, input, text string) (*HookPlan, Status, error) {
	status, err := hs.Manager.Status(ctx, unit)
	if err != nil {
		return nil, status, err
	}
	if status.Unit != unit {
		return nil, status, fmt.Errorf("cannot change %s, which is another name of %s: %w", unit, status.Unit, ErrUnusable)
	}
	if err := hs.checkOurs(status); err != nil && (!force || !errors.Is(err, ErrForeign)) {
		return nil, status, err
	}
	paths := hs.paths(unit)
	plan := &HookPlan{
		Unit: unit, Text: text, Files: map[string]string{}, hooks: hs,
		files: []hookFile{{paths[0], environment, 0o600}, {paths[1], input, 0o600}, {paths[2], text, 0o644}},
	}
	for _, file := range plan.files {
		change, err := file.change()
		if err != nil {
			return nil, status, fmt.Errorf("cannot read the files of %s: %w", unit, err)
		}
		if change != "" {
			plan.Files[file.path] = change
		}
	}
	present, err := links(unit)
	plan.Relink = !slices.Equal(present, wantedLinks(text))
	plan.Reload = status.outdated || len(plan.Files) > 0 || plan.Relink
	return plan, status, err
}

// succeeded reports whether a one-shot unit's latest start went well.
func (s Status) succeeded() bool {
	ranAndLeft := !s.remains && s.exited && s.Result == "success"
	return s.Active() || s.ActiveState == "inactive" && (ranAndLeft || s.conditionUnmet)
}

// Install writes the files and links, and has systemd read them.
func (p *HookPlan) Install(ctx context.Context) error {
	if err := p.writeFiles(); err != nil {
		return err
	}
	if err := relink(p.Unit, wantedLinks(p.Text)); err != nil || !p.Reload {
		return err
	}
	return p.hooks.Manager.Reload(ctx)
}

// Remove stops the unit and removes it. The links go first: a unit that
// requires a missing one cannot start.
func (p *HookPlan) Remove(ctx context.Context) error {
	manager := p.hooks.Manager
	if err := relink(p.Unit, nil); err != nil {
		return err
	}
	if _, err := manager.StopAlone(ctx, p.Unit); err != nil {
		return err
	}
	manager.resetFailed(ctx, p.Unit)
	if err := errors.Join(p.writeFiles(), p.hooks.Ledger.Forget(p.Unit)); err != nil {
		return err
	}
	return manager.Reload(ctx)
}

func (p *HookPlan) writeFiles() error {
	for _, file := range p.files {
		if p.Files[file.path] == "" {
			continue
		}
		if err := file.write(); err != nil {
			return err
		}
	}
	return nil
}

// Launch starts an installed hook anew. A plain restart would also restart
// each unit that requires it. It calls record just before the start.
func (hs Hooks) Launch(ctx context.Context, unit string, record func(previous string) error) (*Launch, error) {
	status, err := hs.Manager.StopAlone(ctx, unit)
	if err != nil {
		return nil, err
	}
	in, err := hs.Ledger.Inspect(status, hs.paths(unit))
	if err != nil {
		return nil, err
	}
	if err := errors.Join(status.Usable(), record(status.Invocation), in.BeforeLaunch(status)); err != nil {
		return nil, err
	}
	return hs.Manager.Launch(ctx, status)
}

// Await waits for the end of a launch, or with a nil one for the end of a run
// that may be under way. It returns what a launched or failed run printed.
func (hs Hooks) Await(ctx context.Context, unit string, launch *Launch, progress func(string)) (output string, err error) {
	status, err := hs.Manager.poll(ctx, unit, progress, func(s Status) (string, error) {
		switch {
		case s.Busy && s.stopped():
			return "it waits for the units that it comes after", nil
		case s.Busy || !s.Active() && !s.stopped():
			return "it is still running", nil
		case launch != nil && !launch.Began(s):
			if why := hs.Manager.whyNotBegun(launch, s); why != skippedByCondition {
				return "", fmt.Errorf("%w: %s %s", ErrHookFailed, unit, why)
			}
		case !s.succeeded():
			return "", fmt.Errorf("%w: %s %s", ErrHookFailed, unit, s.ending())
		}
		return "", nil
	})
	if launch != nil && launch.Began(status) || launch == nil && err != nil {
		output = readJournal(ctx, unit, status.began)
	}
	if err != nil {
		return output, withJournal(err, output)
	}
	in, err := hs.Ledger.Inspect(status, hs.paths(unit))
	if err != nil {
		return output, err
	}
	return output, in.Settle(status, "")
}
