package calico

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"saltbridge/saltbridge/calico"
	"saltbridge/saltbridge/calico/release"
	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/manifest"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/scalar"
	"saltbridge/saltbridge/wait"
)

// VersionArgs names the release that a cluster is to run.
type VersionArgs struct {
	Name string `arg:"name,required" help:"The version of Calico, as in v3.30.2."`
	kubeapi.KubeArgs
}

// Validate refuses what is no release of Calico 3.
func (a *VersionArgs) Validate() error {
	if version := a.version(); len(version) != 3 || version[0] != 3 {
		return errors.New(`argument "name": want a release of Calico 3 with all three numbers, such as v3.30.2`)
	}
	return nil
}

func (a *VersionArgs) version() calico.Version {
	version, _ := calico.ParseVersion(a.Name)
	return version
}

type upgradeArgs struct {
	VersionArgs
	kubeapi.SourceArgs
	AllowUnhealthy bool `arg:"allow_unhealthy" help:"Let an upgrade begin although some of Calico's pods are down."`
}

func (a *upgradeArgs) Validate() error {
	return errors.Join(a.VersionArgs.Validate(), a.Check(false))
}

func (f *Family) upgradeOperations() []*op.Operation {
	codes := map[error]op.Code{
		release.ErrNotInstalled: op.NotFound, release.ErrRefused: op.Refused,
		manifest.ErrInvalid: op.BadArgument, manifest.ErrEmpty: op.BadArgument, scalar.ErrLimit: op.LimitExceeded,
	}
	return []*op.Operation{
		op.Declare(op.Spec[upgradeArgs]{
			Info: op.Info{
				Function: "check_calico_upgrade", State: "calico_upgradable", Kind: op.Query, Timeout: 2 * time.Minute, Codes: codes,
				Help: `Check that these manifests may take the cluster's Calico 3 to a version.

It refuses a step that Calico does not support, manifests of another version or
for another way of installing, and an upgrade that would begin while Calico is
unwell. The data has the method, manifest or operator, and the running versions.`,
				Example:      "v3.30.2 source=/etc/kubernetes/addons/calico.yaml",
				StateExample: "v3.30.2:\n  saltbridge.calico_upgradable:\n    - source: /etc/kubernetes/addons/calico.yaml\n",
			},
			Plan: f.planUpgradeCheck,
		}),
		op.Declare(op.Spec[VersionArgs]{
			Info: op.Info{
				Function: "wait_calico_upgrade", State: "calico_upgraded", Kind: op.Query, Timeout: 30 * time.Minute, Codes: codes,
				Help: `Wait until every node runs a version of Calico 3.

calico-node must have that version, each of Calico's workloads must have rolled
out, and an operator must report the version too. A dry run does not wait.`,
				Example:      "v3.30.2",
				StateExample: "v3.30.2:\n  saltbridge.calico_upgraded:\n    - timeout: 1h\n",
			},
			Plan: f.planUpgradeWait,
		}),
	}
}

func (f *Family) planUpgradeCheck(ctx context.Context, call *op.Call, args *upgradeArgs) (*op.Plan, error) {
	manifests, err := args.Read(ctx, nil)
	if err != nil {
		return nil, err
	}
	client, err := f.Cluster.Client(call, args.KubeArgs)
	if err != nil {
		return nil, err
	}
	upgrade := release.Upgrade{To: args.version(), Manifests: manifests.Objects, AllowUnhealthy: args.AllowUnhealthy}
	if upgrade.Installed, err = release.Find(ctx, client); err == nil {
		upgrade.From, err = upgrade.Versions(ctx, client)
	}
	if err != nil {
		return nil, kubeapi.Error(err)
	}
	running := []string{}
	for _, version := range upgrade.From {
		running = append(running, release.Name(version))
	}
	plan := &op.Plan{Result: op.Result{Data: map[string]any{"method": upgrade.Method(), "running": running}}}
	if plan.Warnings, err = upgrade.Check(); err != nil {
		return plan, err
	}
	plan.Comment = fmt.Sprintf("Calico runs %s, installed by %s, and may go to %s.",
		strings.Join(running, " and "), upgrade.Method(), release.Name(upgrade.To))
	return plan, nil
}

func (f *Family) planUpgradeWait(ctx context.Context, call *op.Call, args *VersionArgs) (*op.Plan, error) {
	client, err := f.Cluster.Client(call, args.KubeArgs)
	if err != nil {
		return nil, err
	}
	name := release.Name(args.version())
	var missing string
	err = wait.Every(time.Second).Until(ctx, func() (bool, error) {
		installed, err := release.Find(ctx, client)
		if err != nil {
			return false, err
		}
		if missing = strings.Join(installed.Missing(args.version()), "; "); missing != "" {
			call.Progressf("waiting, since %s", missing)
		}
		return missing == "" || call.Test, nil
	})
	switch {
	case err != nil && missing != "" && wait.Ended(ctx):
		return nil, kube.EndedWhile(err, fmt.Sprintf("Calico does not run %s yet: %s", name, missing))
	case err != nil:
		return nil, kubeapi.Error(err)
	case missing != "":
		return &op.Plan{Result: op.Result{Comment: fmt.Sprintf("Would wait for %s. At present, %s.", name, missing)}}, nil
	}
	return &op.Plan{Result: op.Result{Comment: fmt.Sprintf("Calico runs %s on every node.", name)}}, nil
}
