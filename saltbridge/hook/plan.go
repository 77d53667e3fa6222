package hook

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/systemd"
)

// Plan is what installing or removing a hook would do.
type Plan struct {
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

	installer Installer
	files     []file
}

// PlanInstall changes nothing. With force, it takes over a unit that is not ours.
func (inst Installer) PlanInstall(ctx context.Context, hook Hook, force bool) (*Plan, error) {
	text, textErr := hook.unitText(inst.environmentPath(hook.Unit))
	environment, err := environmentFile(hook.Environment)
	if err = errors.Join(textErr, err); err != nil {
		return nil, fmt.Errorf("cannot install %s: %w: %w", hook.Unit, ErrFaulty, err)
	}
	plan, status, err := inst.plan(ctx, hook.Unit, force, texts{environment, hook.Input, text})
	if err != nil {
		return nil, err
	}
	in, err := inst.Ledger.Inspect(status, inst.paths(hook.Unit))
	if err != nil {
		return nil, err
	}
	plan.Reload = plan.Reload || status.LoadState != "loaded"
	plan.Run = len(plan.Files)+len(in.Changed)+len(in.Unrecorded) > 0 || !status.Running() && !status.Succeeded()
	plan.Skipped = status.ConditionUnmet
	for _, lost := range in.Warnings {
		plan.Warnings = append(plan.Warnings, lost+"; the hook runs again")
	}
	return plan, nil
}

// PlanRemoval changes nothing. With force, it removes a unit that is not ours.
func (inst Installer) PlanRemoval(ctx context.Context, unit string, force bool) (*Plan, error) {
	plan, status, err := inst.plan(ctx, unit, force, texts{})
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

// texts are the contents of a hook's files.
type texts struct{ environment, input, unit string }

func (inst Installer) plan(ctx context.Context, unit string, force bool, want texts) (*Plan, systemd.Status, error) {
	status, err := inst.Manager.Status(ctx, unit)
	if err != nil {
		return nil, status, err
	}
	if status.Unit != unit {
		return nil, status, fmt.Errorf("cannot change %s, which is another name of %s: %w", unit, status.Unit, systemd.ErrUnusable)
	}
	if err := inst.checkOurs(status); err != nil && (!force || !errors.Is(err, ErrForeign)) {
		return nil, status, err
	}
	paths := inst.paths(unit)
	plan := &Plan{
		Unit: unit, Text: want.unit, Files: map[string]string{}, installer: inst,
		files: []file{{paths[0], want.environment, 0o600}, {paths[1], want.input, 0o600}, {paths[2], want.unit, 0o644}},
	}
	for _, f := range plan.files {
		change, err := f.change()
		if err != nil {
			return nil, status, fmt.Errorf("cannot read the files of %s: %w", unit, err)
		}
		if change != "" {
			plan.Files[f.path] = change
		}
	}
	present, err := links(unit)
	plan.Relink = !slices.Equal(present, systemd.WantedLinks(want.unit))
	plan.Reload = status.Outdated || len(plan.Files) > 0 || plan.Relink
	return plan, status, err
}

// Install writes the files and links, and has systemd read them.
func (p *Plan) Install(ctx context.Context) error {
	if err := p.writeFiles(); err != nil {
		return err
	}
	if err := relink(p.Unit, systemd.WantedLinks(p.Text)); err != nil || !p.Reload {
		return err
	}
	return p.installer.Manager.Reload(ctx)
}

// Remove stops the unit and removes it. The links go first: a unit that
// requires a missing one cannot start.
func (p *Plan) Remove(ctx context.Context) error {
	manager := p.installer.Manager
	if err := relink(p.Unit, nil); err != nil {
		return err
	}
	if _, err := manager.StopAlone(ctx, p.Unit); err != nil {
		return err
	}
	manager.ResetFailed(ctx, p.Unit)
	if err := errors.Join(p.writeFiles(), p.installer.Ledger.Forget(p.Unit)); err != nil {
		return err
	}
	return manager.Reload(ctx)
}

func (p *Plan) writeFiles() error {
	for _, f := range p.files {
		if p.Files[f.path] == "" {
			continue
		}
		if err := f.write(); err != nil {
			return err
		}
	}
	return nil
}
