package ops

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"time"

	"saltbridge/saltbridge/install"
	"saltbridge/saltbridge/op"
)

// installCodes is Info.Codes for operations that install files.
var installCodes = func() map[error]op.Code {
	codes := map[error]op.Code{
		install.ErrInvalid:   op.BadArgument,
		install.ErrRefused:   op.Refused,
		install.ErrConflict:  op.Conflict,
		install.ErrCorrupt:   op.Corrupt,
		install.ErrNoChange:  op.NotFound,
		install.ErrUnmounted: op.Unavailable,
	}
	maps.Copy(codes, imageCodes)
	return codes
}()

func destinationLocks(destination string) []string { return []string{"path:" + destination} }

// mountPoll is how often a filesystem that an interrupted change needs is looked for.
const mountPoll = 500 * time.Millisecond

func (h *Host) installer(call *op.Call) (*install.Installer, error) {
	installer, err := install.New(filepath.Join(h.Config.StateDir, "install"))
	if err != nil {
		return nil, err
	}
	return installer.For(install.Caller{Job: call.JobID, State: call.StateID, Unreported: call.Unreported}), nil
}

// settledInstaller first clears what a dead process left, unless in a dry run.
func (h *Host) settledInstaller(ctx context.Context, call *op.Call, destination string) (*install.Installer, error) {
	installer, err := h.installer(call)
	if err != nil || call.Test {
		return installer, err
	}
	for {
		err := installer.Settle(ctx, destination)
		if !errors.Is(err, install.ErrUnmounted) {
			return installer, err
		}
		call.Progressf("waiting: %v", err)
		select {
		case <-ctx.Done():
			return installer, err
		case <-time.After(mountPoll):
		}
	}
}

// HandOver is job.Options.HandOver.
func (h *Host) HandOver(ctx context.Context, call *op.Call, name string) error {
	installer, err := h.installer(call)
	if err != nil {
		return err
	}
	return installer.HandOver(ctx, name, call.RunID)
}

// planInstall plans a request whose entries come from the sets, which it takes
// over: they are released with the plan, or at once when there is none.
func (h *Host) planInstall(ctx context.Context, call *op.Call, request install.Request, sets fileSets, report fileReport) (*op.Plan, error) {
	installer, err := h.settledInstaller(ctx, call, request.Destination)
	var plan *install.Plan
	if err == nil {
		plan, err = installer.Plan(ctx, request)
	}
	if err != nil {
		sets.release()
		return nil, fmt.Errorf("cannot install %s: %w", request.Destination, err)
	}
	for _, set := range sets {
		report.warnings = append(report.warnings, set.warnings...)
	}
	return filePlan(call, plan, sets, report), nil
}

// installFacts lets recovery report a change whose process died after making it.
type installFacts struct {
	Destination string    `json:"destination"`
	Transaction string    `json:"transaction"`
	Result      op.Result `json:"result"`
}

func filePlan(call *op.Call, plan *install.Plan, sets fileSets, report fileReport) *op.Plan {
	result := &op.Plan{Result: report.result(plan.Outcome, false), Release: sets.release}
	if !plan.Pending() {
		result.Apply = func(ctx context.Context) (op.Result, error) { return sets.rememberTags(ctx, result.Result), nil }
		return result
	}
	hooks := install.Hooks{
		Begin: func(id string, outcome install.Outcome) error {
			return call.Record(installFacts{Destination: report.destination, Transaction: id, Result: report.result(outcome, true)})
		},
		Progress: func(done, total int64) {
			call.Progress(op.Progress{Message: "Writing " + report.destination, Done: done, Total: total, Unit: "bytes"})
		},
	}
	result.Apply = func(ctx context.Context) (op.Result, error) {
		if err := sets.fetchFor(ctx, plan.Changes); err != nil {
			return op.Result{}, err
		}
		outcome, err := plan.Apply(ctx, hooks)
		if err != nil {
			return op.Result{}, err
		}
		return sets.rememberTags(ctx, report.result(outcome, true)), nil
	}
	return result
}

// recoverInstall is Spec.Recover for operations that use filePlan.
func (h *Host) recoverInstall(ctx context.Context, call *op.Call, recorded op.Facts) (op.Result, error) {
	var facts installFacts
	if err := recorded.Decode(&facts); err != nil {
		return op.Result{}, err
	}
	installer, err := h.installer(call)
	if err != nil {
		return op.Result{}, err
	}
	committed, err := installer.Committed(facts.Transaction)
	if err != nil {
		return op.Result{}, err
	}
	if err := installer.CanSettle(facts.Transaction); errors.Is(err, install.ErrUnmounted) {
		// The changes count if the job is canceled while it waits.
		var made op.Result
		if committed {
			made.Changes = facts.Result.Changes
		}
		return made, fmt.Errorf("%w: %w", op.ErrNotYet, err)
	}
	settleErr := installer.Settle(ctx, facts.Destination)
	// Another process may have been in the midst of undoing it.
	committed, err = installer.Committed(facts.Transaction)
	switch {
	case err != nil:
		return op.Result{}, err
	case committed && settleErr != nil:
		facts.Result.Warnings = append(facts.Result.Warnings, settleErr.Error())
	case errors.Is(settleErr, install.ErrCorrupt):
		// Any of them may have been made, and the next install will not find those.
		return op.Result{Changes: facts.Result.Changes}, settleErr
	case settleErr != nil:
		return op.Result{}, settleErr
	case !committed:
		return op.Result{}, op.ErrUndone
	}
	return facts.Result, nil
}
