package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/install"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/installing"
)

// maxListedLeft keeps the result small when a whole tree stays.
const maxListedLeft = 1000

type uninstallArgs struct {
	Name    pathOrID  `arg:"name,path,verbatim" help:"Remove what was installed at and below this path. A state with release or owner may have any other name."`
	Release choice    `arg:"release,verbatim" help:"Remove the files of this release."`
	Owner   ownerName `arg:"owner,verbatim" help:"Remove the files of this owner, as inventory names it."`
}

func (f *Family) uninstallOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[uninstallArgs]{
		Info: op.Info{
			Function: "uninstall", State: "uninstalled", Kind: op.State, Timeout: 15 * time.Minute,
			Codes: installing.Codes, Redelivers: true, RunsOnFullDisk: true,
			Help: `Remove installed files, by path, release or owner.

It removes only what saltbridge wrote and no other owner wants, all or nothing,
along with the directories that it made and that are then empty. A file that was
there before an install replaced it comes back. Edited files stay, and the data's
` + "`left`" + ` names them. With several of name, release and owner, a file must match each.

The receipts and the earlier versions are forgotten. A rollback of the path or
the release takes the uninstall back, until prune has removed its copies.`,
			Example: "/opt/app",
			StateExample: `remove the application:
  saltbridge.uninstalled:
    - release: app`,
		},
		Locks:   func(args *uninstallArgs) []string { return targetLocks(args.Name, args.Release) },
		Plan:    f.planUninstall,
		Recover: f.Installer.Recover,
	})}
}

func (f *Family) planUninstall(ctx context.Context, call *op.Call, args *uninstallArgs) (*op.Plan, error) {
	path, err := args.Name.path(call, args.Release != "" || args.Owner != "", "release= or owner=")
	if err != nil {
		return nil, err
	}
	removal := install.Removal{Path: path, Owner: string(args.Owner), Release: string(args.Release), RunID: call.RunID}
	installer, err := f.Installer.OpenSettled(ctx, call, cmp.Or(path, "/"))
	if err != nil {
		return nil, err
	}
	report := installing.Report{
		Destination: cmp.Or(path, "/"), Subject: describeRemoval(removal),
		Done: "Uninstalled", Pending: "Would uninstall", Same: "has nothing to remove", Amend: f.amendUninstall,
	}
	plan, err := installer.PlanUninstall(ctx, removal)
	if errors.Is(err, fault.NoChange) {
		result := op.Result{Comment: "Nothing is installed for " + report.Subject, Data: map[string]any{}}
		f.amendUninstall(install.Outcome{}, &result)
		return &op.Plan{Result: result}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot uninstall %s: %w", report.Subject, err)
	}
	return f.thenDropUnusedOutputs(call, installing.Prepare(call, plan, nil, report)), nil
}

func describeRemoval(removal install.Removal) string {
	var words []string
	if removal.Release != "" {
		words = append(words, "the release "+removal.Release)
	}
	if removal.Owner != "" {
		words = append(words, fmt.Sprintf("the owner %q", removal.Owner))
	}
	if removal.Path != "" {
		words = append(words, removal.Path)
	}
	return strings.Join(words, " in ")
}

func (f *Family) amendUninstall(outcome install.Outcome, result *op.Result) {
	left, paths := map[string]install.Reason{}, slices.Sorted(maps.Keys(outcome.Left))
	for _, path := range paths[:min(len(paths), maxListedLeft)] {
		left[path] = outcome.Left[path]
	}
	result.Data["left"] = left
	if len(paths) > 0 {
		result.Comment += fmt.Sprintf("; files that stay: %d", len(paths))
	}
	f.aftermath(outcome, result, "These units use the files, and should be stopped",
		"The next highstate installs the files again while it has these states")
}
