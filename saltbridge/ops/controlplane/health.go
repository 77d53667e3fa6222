package controlplane

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/check"
	"saltbridge/saltbridge/kube/health"
	"saltbridge/saltbridge/op"
)

// lookInterval keeps a wait from listing a large cluster's nodes without pause.
const lookInterval = time.Second

type clusterHealthArgs struct {
	Name       string        `arg:"name" help:"A label."`
	Checks     []string      `arg:"checks" enum:"api|etcd|nodes|control_plane|workloads|calico" help:"The checks to make; each must pass. When unset: those that apply to this cluster."`
	Tolerate   []string      `arg:"tolerate" help:"Nodes, members of etcd and workloads that are known to be down. A node excuses its member, its components and its pods."`
	Namespaces []string      `arg:"namespaces" default:"kube-system" help:"The namespaces whose workloads must be available, or '*' for all."`
	APIServers []string      `arg:"api_servers" help:"URLs of more API servers. Name those that do not run as kubeadm's pods, since a cluster forgets one that has stopped."`
	StableFor  time.Duration `arg:"stable_for" help:"How long every check must have passed."`
	Wait       bool          `arg:"wait" default:"true" help:"With false, look once and return what was found."`
	EtcdArgs
}

func (a *clusterHealthArgs) Validate() error {
	if a.Checks != nil && len(a.Checks) == 0 {
		return errors.New("checks is empty, so no check could be made; leave it out for those that apply")
	}
	if !a.Wait && a.StableFor > 0 {
		return errors.New("stable_for takes more than one look, so it cannot go with wait: false")
	}
	for i, server := range a.APIServers {
		a.APIServers[i] = strings.TrimRight(server, "/")
		if parsed, err := url.Parse(server); err != nil || parsed.Scheme != "https" || parsed.Host == "" || parsed.User != nil {
			return errors.New("api_servers: want URLs such as https://192.0.2.1:6443")
		}
	}
	return nil
}

func (f *Family) clusterHealthOperation() *op.Operation {
	return op.Declare(op.Spec[clusterHealthArgs]{
		Info: op.Info{
			Function: "cluster_health", State: "cluster_healthy", Kind: op.Query, Timeout: 5 * time.Minute,
			Help: `Wait until the cluster as a whole is healthy.

It checks every API server, etcd, the nodes, the control plane's components, the
workloads and Calico. At the deadline it gives a line for each check, which names
the objects at fault. The data has each verdict under "checks", and the facts under
the check's name.`,
			Example: "checks=[api,etcd,nodes] tolerate=cmp7",
			StateExample: `the cluster is healthy:
  saltbridge.cluster_healthy:
    - stable_for: 10s
    - timeout: 10m`,
		},
		Plan: f.planClusterHealth,
	})
}

func (f *Family) planClusterHealth(ctx context.Context, call *op.Call, args *clusterHealthArgs) (*op.Plan, error) {
	cluster := health.Cluster{
		Etcd: args.finder(f.Cluster, call), APIServers: args.APIServers, Namespaces: args.Namespaces, Tolerate: args.Tolerate,
	}
	if !slices.Equal(args.Checks, []string{"etcd"}) {
		var err error
		if cluster.Client, err = f.Cluster.Client(call, args.KubeArgs); err != nil {
			return nil, err
		}
	}
	checks := func() []check.Check {
		if args.Checks == nil {
			return cluster.Checks(health.Names, false)
		}
		return cluster.Checks(args.Checks, true)
	}
	var report check.Report
	if args.Wait && !call.Test {
		report = check.Wait(ctx, check.Goal{
			Checks: checks, StableFor: args.StableFor, Interval: lookInterval,
			Progress: func(report check.Report) { call.Progressf("%s", report.Faults()) },
		})
	} else {
		report = check.Look(ctx, checks())
	}
	plan := &op.Plan{Result: op.Result{Warnings: report.Warnings(), Data: map[string]any{"healthy": report.Healthy(), "checks": report}}}
	for _, finding := range report {
		plan.Data[finding.Check] = finding.Facts
	}
	switch {
	case report.Healthy():
		plan.Comment = "The cluster is healthy.\n" + report.String()
	case call.Test:
		plan.Comment = "Would wait, since the cluster is not healthy.\n" + report.String()
	default:
		return plan, op.Errorf(op.Unhealthy, "the cluster is not healthy\n%s", report)
	}
	return plan, nil
}
