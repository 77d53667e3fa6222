package controlplane

import (
	"context"
	"errors"
	"fmt"
	"time"

	"saltbridge/saltbridge/check"
	"saltbridge/saltbridge/etcd"
	"saltbridge/saltbridge/op"
)

var etcdCodes = map[error]op.Code{
	etcd.ErrNotConfigured: op.NotFound,
	etcd.ErrNoMember:      op.NotFound,
	etcd.ErrInvalid:       op.BadArgument,
	etcd.ErrUnreachable:   op.Unavailable,
	etcd.ErrNoSource:      op.Unhealthy,
}

type etcdHealthArgs struct {
	Name     string        `arg:"name" help:"A label."`
	Without  string        `arg:"without" help:"Ask instead whether the cluster keeps its quorum if this member stops now. Give its name, ID or address."`
	Tolerate []string      `arg:"tolerate" help:"Members that are known to be down. They never count towards the quorum."`
	WaitFor  time.Duration `arg:"wait_for" help:"How long to wait for the answer to become yes. When unset: it looks once."`
	EtcdArgs
}

func (f *Family) etcdHealthOperation() *op.Operation {
	return op.Declare(op.Spec[etcdHealthArgs]{
		Info: op.Info{
			Function: "etcd_health", State: "etcd_healthy", Kind: op.Query, Timeout: 10 * time.Minute, Codes: etcdCodes,
			Help: `Check every member of etcd, or whether it can spare one.

From one endpoint it learns the members, and has each serve a read that a quorum
confirms. It fails when a member does not, or an alarm is raised. The data has
the leader, the alarms, the quorum, and each member's lag and database size.`,
			Example: "without=ctl2",
			StateExample: `etcd can spare this node:
  saltbridge.etcd_healthy:
    - without: ctl2
    - wait_for: 2m`,
		},
		Plan: f.planEtcdHealth,
	})
}

func (f *Family) planEtcdHealth(ctx context.Context, call *op.Call, args *etcdHealthArgs) (*op.Plan, error) {
	var cluster *etcd.Cluster
	var lookErr error
	finding := lookFor(ctx, call, args.WaitFor, func(ctx context.Context) (finding check.Finding) {
		if cluster, finding, lookErr = args.look(ctx, args.finder(f.Cluster, call)); lookErr != nil {
			finding = check.Fail("%v", lookErr)
			finding.Final = !errors.Is(lookErr, etcd.ErrUnreachable)
		}
		return finding
	})
	healthy := finding.Verdict == check.Passed
	plan := &op.Plan{Result: op.Result{Comment: finding.Detail + ".", Data: map[string]any{"healthy": healthy}}}
	if cluster != nil {
		plan.Warnings = cluster.Warnings()
		plan.Data["leader"], plan.Data["quorum"] = cluster.Leader, cluster.Quorum()
		plan.Data["members"], plan.Data["alarms"] = cluster.Members, cluster.Alarms
	}
	switch {
	case healthy:
		return plan, nil
	case call.IsStateDryRun() && !errors.Is(lookErr, etcd.ErrInvalid):
		// An earlier state may be about to start or mend it.
		plan.Comment = fmt.Sprintf("Would check again. At present, %s", plan.Comment)
		return plan, nil
	case lookErr != nil:
		return plan, lookErr
	}
	return plan, op.Errorf(op.Unhealthy, "%s", finding.Detail)
}

func (a *etcdHealthArgs) look(ctx context.Context, find etcdFinder) (*etcd.Cluster, check.Finding, error) {
	target, err := find()
	if err != nil {
		return nil, check.Finding{}, err
	}
	cluster, err := target.Inspect(ctx)
	if err != nil {
		return nil, check.Finding{}, err
	}
	if a.Without == "" {
		return cluster, cluster.Health(a.Tolerate), nil
	}
	leaving, err := cluster.Find(a.Without)
	return cluster, cluster.Without(leaving), err
}
