package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"saltbridge/saltbridge/install"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/history"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/installing"
)

type rollbackArgs struct {
	Name    pathOrID `arg:"name,path,verbatim" help:"A destination, a directory above destinations, or a path inside one. A state with release may have any name."`
	Release choice   `arg:"release,verbatim" help:"In place of a path: take all the destinations of this release back to its previous revision."`
	To      choice   `arg:"to,verbatim" help:"With release: the kept revision to go to, by its id, version, image or digest, as releases lists them."`
}

func (f *Family) rollbackOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[rollbackArgs]{
		Info: op.Info{
			Function: "rollback", State: "rolled_back", Kind: op.State, Timeout: 5 * time.Minute,
			Codes: installing.Codes, Redelivers: true, RunsOnFullDisk: true,
			Help: `Take a release, or the last change at and below a path, back.

It needs no network and no image, and is all or nothing. Files that the change
added are removed. A repair of drift is no change. The function fails when there
is nothing to restore, as on a second call; to go further back, give a release
and ` + "`to`. The data's `units`" + ` use the files and need a restart, and the states in
` + "`reinstalled_by`" + ` will install the newer files again at their next run.

The state is meant for onfail. It takes back all that the same Salt run changed
there, or reported for an earlier run, and nothing else. So an unrelated failure
never downgrades a healthy node, and the state is then True. With ` + "`to`" + ` it holds
the release at that revision, whichever run changed it.

Give the state that installs the destination an ID other than its path, and use
that ID in requisites. Salt also matches them by name, so a requisite on the path
would include this state and form a cycle.`,
			Example: "/usr/bin/hyperkube",
			StateExample: `restore hyperkube:
  saltbridge.rolled_back:
    - name: /usr/bin/hyperkube
    - onfail:
      - saltbridge: kubelet service`,
		},
		Locks:   func(args *rollbackArgs) []string { return targetLocks(args.Name, args.Release) },
		Plan:    f.planRollback,
		Recover: f.Installer.Recover,
	})}
}

func (f *Family) planRollback(ctx context.Context, call *op.Call, args *rollbackArgs) (*op.Plan, error) {
	path, err := args.Name.path(call, args.Release != "", "release=")
	switch {
	case err != nil:
		return nil, err
	case args.Release == "" && args.To != "":
		return nil, op.Errorf(op.BadArgument, "to needs a release, since a path has only its last change; name one with release=")
	case args.Release != "" && path != "" && path != call.StateID:
		return nil, op.Errorf(op.BadArgument, "a release goes back whole; give either the path %s or the release %s", path, args.Release)
	case call.StateID != "" && call.RunID == "" && args.To == "":
		return nil, op.Errorf(op.Refused, "cannot roll back %s: the state does not say which Salt run it is part of",
			cmp.Or(string(args.Release), path))
	case args.Release != "":
		return f.planReleaseRollback(ctx, call, string(args.Release), string(args.To))
	}
	return f.planPathRollback(ctx, call, path)
}

func (f *Family) amendRollback(outcome install.Outcome, result *op.Result) {
	f.aftermath(outcome, result, "These units use the files, and need a restart",
		"The next highstate installs the newer version again, unless you change these states")
}

func (f *Family) planReleaseRollback(ctx context.Context, call *op.Call, name, to string) (*op.Plan, error) {
	installer, err := f.Installer.OpenSettled(ctx, call, "/")
	if err != nil {
		return nil, err
	}
	way, err := installer.PlanReturn(ctx, name, to, call.RunID)
	isAbsent := errors.Is(err, fault.NoRelease)
	switch {
	case call.StateID != "" && to == "" && (isAbsent || errors.Is(err, fault.NoChange) || errors.Is(err, fault.OtherRun)):
		return &op.Plan{Result: op.Result{Comment: fmt.Sprintf("Nothing to roll back in the release %s: %v", name, err)}}, nil
	case isAbsent:
		releases, _ := installer.Releases() // only for the suggestion
		return nil, fmt.Errorf("cannot roll back %s: %w%s", name, err, suggestRelease(name, releases))
	case errors.Is(err, fault.OtherRun):
		return nil, op.Errorf(op.NotFound, "cannot roll back the release %s: %w", name, err)
	case err != nil:
		return nil, fmt.Errorf("cannot roll back the release %s: %w", name, err)
	}
	report := installing.Report{Destination: "/", Subject: "the release " + name, Done: "Rolled back", Pending: "Would roll back"}
	report.Amend = func(outcome install.Outcome, result *op.Result) {
		result.Data["release"], result.Data["from"], result.Data["to"] = name, nameRevision(way.From), nameRevision(way.To)
		if len(outcome.Changes) == 0 {
			result.Comment = fmt.Sprintf("The files of the release %s are as in %s", name, cmp.Or(way.To, way.From))
		}
		f.amendRollback(outcome, result)
	}
	if way.To != nil {
		report.Subject += fmt.Sprintf(" from %s to %s", way.From, way.To)
	}
	return installing.Prepare(call, way.Plan, nil, report), nil
}

func nameRevision(v *history.Revision) map[string]string {
	if v == nil {
		return nil
	}
	return map[string]string{"id": v.ID(), "version": v.Version()}
}

func (f *Family) planPathRollback(ctx context.Context, call *op.Call, path string) (*op.Plan, error) {
	installer, err := f.Installer.OpenSettled(ctx, call, path)
	if err != nil {
		return nil, err
	}
	plan, err := installer.PlanRollback(ctx, path, call.RunID)
	isState := call.StateID != ""
	nothingThere := errors.Is(err, fault.NoChange) || errors.Is(err, fault.OtherRun)
	switch {
	case nothingThere && isState:
		return &op.Plan{Result: op.Result{Comment: fmt.Sprintf("Nothing to roll back at %s: %v", path, err)}}, nil
	case nothingThere:
		return nil, op.Errorf(op.NotFound, "nothing to roll back at %s: %w; install the version that you want instead",
			path, err)
	case err != nil:
		return nil, fmt.Errorf("cannot roll back %s: %w", path, err)
	}
	report := installing.Report{
		Destination: path, Done: "Rolled back", Pending: "Would roll back", Same: "has nothing to restore or remove",
		Amend: f.amendRollback,
	}
	planned := installing.Prepare(call, plan, nil, report)
	if len(plan.Changes) == 0 && !isState {
		return planned, op.Errorf(op.NotFound,
			"nothing to roll back at %s: each path is as it was, or has to stay; install the version that you want instead",
			path)
	}
	return planned, nil
}
