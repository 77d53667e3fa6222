package installing

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"saltbridge/saltbridge/install/fault"

	"saltbridge/saltbridge/install"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/pulling"
	"saltbridge/saltbridge/wait"
)

// Codes is Info.Codes for operations that install files.
var Codes = func() map[error]op.Code {
	codes := map[error]op.Code{
		fault.Invalid:    op.BadArgument,
		fault.Refused:    op.Refused,
		fault.Conflict:   op.Conflict,
		fault.Corrupt:    op.Corrupt,
		fault.NoChange:   op.NotFound,
		fault.NoRelease:  op.NotFound,
		fault.NoRevision: op.NotFound,
		fault.Unmounted:  op.Unavailable,
	}
	maps.Copy(codes, pulling.Codes)
	return codes
}()

// Locks is Spec.Locks for a destination.
func Locks(destination string) []string { return []string{"path:" + destination} }

// mountPoll is how often a filesystem that an interrupted change needs is looked for.
const mountPoll = 500 * time.Millisecond

// Installer installs files for jobs, with its receipts in Dir.
type Installer struct{ Dir string }

// Open opens the receipts for one call.
func (in Installer) Open(call *op.Call) (*install.Installer, error) {
	installer, err := install.New(in.Dir)
	if err != nil {
		return nil, err
	}
	return installer.For(install.Caller{Job: call.JobID, State: call.StateID, Unreported: call.Unreported}), nil
}

// OpenSettled first clears what a dead process left, unless in a dry run.
func (in Installer) OpenSettled(ctx context.Context, call *op.Call, destination string) (*install.Installer, error) {
	installer, err := in.Open(call)
	if err != nil || call.Test {
		return installer, err
	}
	unmounted := func(err error) bool {
		if !errors.Is(err, fault.Unmounted) {
			return false
		}
		call.Progressf("waiting: %v", err)
		return true
	}
	return installer, wait.Every(mountPoll).Retry(ctx, unmounted, func() error { return installer.Settle(ctx, destination) })
}

// HandOver is job.Options.HandOver.
func (in Installer) HandOver(ctx context.Context, call *op.Call, name string) error {
	installer, err := in.Open(call)
	if err != nil {
		return err
	}
	return installer.HandOver(ctx, name, call.RunID)
}

// Plan plans a request whose entries come from the sets, which it takes
// over: they are released with the plan, or at once when there is none.
func (in Installer) Plan(ctx context.Context, call *op.Call, request install.Request, sets Sets, report Report) (*op.Plan, error) {
	installer, err := in.OpenSettled(ctx, call, request.Destination)
	var plan *install.Plan
	if err == nil {
		plan, err = installer.Plan(ctx, request)
	}
	if err != nil {
		sets.Release()
		return nil, fmt.Errorf("cannot install %s: %w", request.Destination, err)
	}
	for _, set := range sets {
		report.warnings = append(report.warnings, set.Warnings...)
	}
	return Prepare(call, plan, sets, report), nil
}

// installFacts lets recovery report a change whose process died after making it.
type installFacts struct {
	Destination string `json:"destination"`
	Transaction string `json:"transaction"`
	// Result has no comment until the files are staged.
	Result op.Result `json:"result"`
}

// Prepare turns the plan of an install or a rollback into a job's, which
// fetches the sets that it needs and releases them all.
func Prepare(call *op.Call, plan *install.Plan, sets Sets, report Report) *op.Plan {
	result := &op.Plan{Result: report.result(plan.Outcome, false), Release: sets.Release}
	if !plan.Pending() {
		result.Apply = func(ctx context.Context) (op.Result, error) { return sets.rememberTags(ctx, result.Result), nil }
		return result
	}
	hooks := install.Hooks{
		Begin: func(id string) error {
			return call.Record(installFacts{Destination: report.Destination, Transaction: id})
		},
		Staged: func(id string, outcome install.Outcome) error {
			return call.Record(installFacts{Destination: report.Destination, Transaction: id, Result: report.result(outcome, true)})
		},
		Progress: func(done, total int64) {
			call.Progress(op.Progress{Message: "Writing " + report.Destination, Done: done, Total: total, Unit: "bytes"})
		},
	}
	result.RecordsFirst = true
	result.Apply = func(ctx context.Context) (op.Result, error) {
		if err := sets.fetchFor(ctx, plan.Changes); err != nil {
			return op.Result{}, err
		}
		outcome, err := plan.Apply(ctx, hooks)
		if errors.Is(err, fault.Corrupt) {
			sets.distrust()
		}
		if err != nil {
			return op.Result{}, err
		}
		return sets.rememberTags(ctx, report.result(outcome, true)), nil
	}
	return result
}

// Recover is Spec.Recover for operations that use Prepare.
func (in Installer) Recover(ctx context.Context, call *op.Call, recorded op.Facts) (op.Result, error) {
	var facts installFacts
	if err := recorded.Decode(&facts); err != nil {
		return op.Result{}, err
	}
	installer, err := in.Open(call)
	if err != nil {
		return op.Result{}, err
	}
	committed, err := installer.Committed(facts.Transaction)
	if err != nil {
		return op.Result{}, err
	}
	if err := installer.CanSettle(facts.Transaction); errors.Is(err, fault.Unmounted) {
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
	case committed && facts.Result.Comment == "":
		// A rollback goes on although the disk is too full for its result.
		return op.Result{}, op.Errorf(op.Interrupted, "%s was changed, but the list of changes is lost; restart what uses it", facts.Destination)
	case committed && settleErr != nil:
		facts.Result.Warnings = append(facts.Result.Warnings, settleErr.Error())
	case errors.Is(settleErr, fault.Corrupt):
		// Any of them may have been made, and the next install will not find those.
		return op.Result{Changes: facts.Result.Changes}, settleErr
	case settleErr != nil:
		return op.Result{}, settleErr
	case !committed:
		return op.Result{}, op.ErrUndone
	}
	return facts.Result, nil
}
