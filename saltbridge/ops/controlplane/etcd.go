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

// EtcdArgs is embedded by operations that talk to etcd.
type EtcdArgs struct {
	Endpoints   []string `arg:"endpoints" help:"Client URLs of etcd; one that answers is enough. When unset: those in this node's static pods."`
	CAFile      string   `arg:"ca_file,path" help:"The CA certificate of etcd. When this and cert_file are unset: those that this node's static pods name."`
	CertFile    string   `arg:"cert_file,path" help:"A client certificate for etcd."`
	KeyFile     string   `arg:"key_file,path" help:"Its key, unless cert_file holds it."`
	ManifestDir string   `arg:"manifest_dir,path" default:"/etc/kubernetes/manifests" help:"The folder of this node's static pods."`
}

func (a *EtcdArgs) target() (etcd.Target, error) {
	return etcd.Target{Endpoints: a.Endpoints, CAFile: a.CAFile, CertFile: a.CertFile, KeyFile: a.KeyFile}.Discover(a.ManifestDir)
}

type etcdHealthArgs struct {
	Name     string        `arg:"name" help:"A label."`
	Without  string        `arg:"without" help:"Ask instead whether the cluster keeps its quorum if this member stops now. Give its name, ID or address."`
	Tolerate []string      `arg:"tolerate" help:"Members that are known to be down. They never count towards the quorum."`
	WaitFor  time.Duration `arg:"wait_for" help:"How long to wait for the answer to become yes. When unset: it looks once."`
	EtcdArgs
}

func etcdHealthOperation() *op.Operation {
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
		Plan: planEtcdHealth,
	})
}

func planEtcdHealth(ctx context.Context, call *op.Call, args *etcdHealthArgs) (*op.Plan, error) {
	var cluster *etcd.Cluster
	var lookErr error
	finding := lookFor(ctx, call, args.WaitFor, func(ctx context.Context) (finding check.Finding) {
		if cluster, finding, lookErr = args.look(ctx); lookErr != nil {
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

func (a *etcdHealthArgs) look(ctx context.Context) (*etcd.Cluster, check.Finding, error) {
	target, err := a.target()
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
