package calico

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/calico"
	"saltbridge/saltbridge/calico/datastore"
	"saltbridge/saltbridge/calico/health"
	"saltbridge/saltbridge/check"
	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

// Args is embedded in the arguments of every Calico operation.
type Args struct {
	Name   string `arg:"name" help:"A label."`
	Config string `arg:"config,path" help:"calicoctl's configuration, in the v1 or the v3 format. When unset: /etc/calico/calicoctl.cfg, then the daemon's ETCD_ENDPOINTS and related variables, then a kubeconfig."`
}

func (f *Family) datastoreSearch(config string, cluster kubeapi.KubeArgs) datastore.Search {
	return datastore.Search{
		Path:               config,
		Cluster:            kube.Target{Kubeconfig: cluster.Kubeconfig, Context: cluster.Context},
		FallbackKubeconfig: f.Cluster.Kubeconfig,
	}
}

type healthArgs struct {
	Args
	Checks      []string `arg:"checks" enum:"bgp|felix|datastore|system|client" help:"The checks to make; each must pass. When unset: those that apply to this node."`
	Skip        []string `arg:"skip" enum:"bgp|felix|datastore|system|client" help:"Checks to leave out of those made by default. One that is asked for is still made."`
	MinPeers    int      `arg:"min_peers" help:"The least number of established BGP peers, IPv4 and IPv6 together. Above zero it requires the bgp check. When unset: half of each address family's peers."`
	Version     string   `arg:"version" help:"The cluster's version, as in v3.30.3, or its series, as in '3.30'. It requires the datastore check."`
	BirdSocket  string   `arg:"bird_socket,path" help:"BIRD's control socket. When unset: bird.ctl in /var/run/calico, then in /var/run/bird."`
	Bird6Socket string   `arg:"bird6_socket,path" help:"The IPv6 BIRD's control socket. When unset: bird6.ctl beside the other, if it is there."`
	FelixURL    string   `arg:"felix_url" help:"Felix's readiness endpoint. When unset: http://localhost:9099/readiness, or what Felix's environment says."`
	Calicoctl   string   `arg:"calicoctl,path" help:"The calicoctl program. When unset: the one on the daemon's PATH."`
	MinKernel   string   `arg:"min_kernel" default:"3.10" help:"The oldest kernel that passes the system check."`
	Modules     []string `arg:"modules" help:"The kernel modules that the system check requires. When unset: those of the data plane that Felix uses."`
	kubeapi.KubeArgs
}

func (a *healthArgs) Validate() error {
	for name, version := range map[string]string{"version": a.Version, "min_kernel": a.MinKernel} {
		if _, err := calico.ParseVersion(version); version != "" && err != nil {
			return fmt.Errorf("argument %q: %w", name, err)
		}
	}
	if a.Checks != nil && len(a.Checks) == 0 {
		return errors.New(`argument "checks": is empty, so no check could be made; leave it out for those that apply`)
	}
	if a.MinPeers < 0 {
		return errors.New(`argument "min_peers": must not be negative`)
	}
	if a.FelixURL == "" {
		return nil
	}
	address, err := url.Parse(a.FelixURL)
	if err != nil || address.Host == "" || address.User != nil || address.Scheme != "http" && address.Scheme != "https" {
		return errors.New(`argument "felix_url": want a URL such as http://localhost:9099/readiness`)
	}
	if address.Path = strings.TrimRight(address.Path, "/"); address.Path == "" {
		address.Path = "/readiness"
	}
	a.FelixURL = address.String()
	return nil
}

// selection gives the checks to try, and those that may not be left out.
func (a *healthArgs) selection() (checks, required []string) {
	for _, name := range health.Names {
		if slices.Contains(a.Checks, name) || name == health.BGP && a.MinPeers > 0 || name == health.Datastore && a.Version != "" {
			required = append(required, name)
		}
	}
	if a.Checks == nil {
		return slices.DeleteFunc(slices.Clone(health.Names), func(name string) bool {
			return slices.Contains(a.Skip, name) && !slices.Contains(required, name)
		}), required
	}
	return required, required
}

func (f *Family) node(a *healthArgs) health.Node {
	search := f.datastoreSearch(a.Config, a.KubeArgs)
	// Unasked, a node's health should not come to depend on the API server.
	if _, required := a.selection(); slices.Contains(required, health.Datastore) {
		search.FallbackKubeconfig = cmp.Or(search.FallbackKubeconfig, kube.UsualKubeconfig())
	}
	return health.Node{
		Root: "/", Datastore: search,
		BirdSocket: a.BirdSocket, Bird6Socket: a.Bird6Socket, FelixURL: a.FelixURL, Calicoctl: a.Calicoctl,
		MinPeers: a.MinPeers, Version: a.Version, MinKernel: a.MinKernel, Modules: a.Modules,
	}
}

func (f *Family) healthOperations() []*op.Operation {
	return []*op.Operation{
		op.Declare(op.Spec[healthArgs]{
			Info: op.Info{
				Function: "calico_status", Kind: op.Query, Timeout: 30 * time.Second,
				Help: "Report the facts about Calico on this node.\n\n" +
					"It looks once, and succeeds whatever it finds. The data has `healthy`, each check's verdict under `checks`, " +
					"and what was seen under `bgp`, `felix`, `datastore`, `system` and `client`.",
				Example: "checks=bgp",
			},
			Plan: func(ctx context.Context, _ *op.Call, a *healthArgs) (*op.Plan, error) {
				checks, required := a.selection()
				return &op.Plan{Result: healthResult(check.Look(ctx, f.node(a).Checks(ctx, checks, required)))}, nil
			},
		}),
		op.Declare(op.Spec[healthArgs]{
			Info: op.Info{
				// A BIRD that has just started waits four minutes for a peer that is off.
				Function: "calico_health", State: "calico_healthy", Kind: op.State, Timeout: 5 * time.Minute,
				Codes: map[error]op.Code{datastore.ErrBadConfig: op.BadArgument},
				Help: "Wait until Calico is healthy on this node.\n\n" +
					"At the deadline it fails, naming each check that did not pass. Without `checks` it makes those that " +
					"apply to this node, and says which it left out and why. It never changes anything.",
				Example: "min_peers=2 version=v3.30.3",
				StateExample: `calico is healthy:
  saltbridge.calico_healthy:
    - checks: [bgp, datastore]
    - min_peers: 2
    - version: v3.30.3
    - timeout: 5m`,
			},
			Plan: f.planHealth,
		}),
	}
}

func (f *Family) planHealth(ctx context.Context, call *op.Call, a *healthArgs) (*op.Plan, error) {
	node := f.node(a)
	checks, required := a.selection()
	// Waiting would not mend a configuration. In a dry run, an earlier state
	// may be about to.
	if !call.Test && (slices.Contains(checks, health.Datastore) || slices.Contains(checks, health.Client)) {
		if _, err := node.Datastore.Load(); err != nil && !errors.Is(err, datastore.ErrNotConfigured) {
			return nil, fmt.Errorf("cannot make the datastore check: %w", err)
		}
	}
	// The wait is not left to an Apply, which would not be called, and so not
	// name the checks, if one that hangs has used up the time already.
	var report check.Report
	if call.Test {
		report = check.Look(ctx, node.Checks(ctx, checks, required))
	} else {
		report = check.Wait(ctx, check.Goal{
			Checks:   func() []check.Check { return node.Checks(ctx, checks, required) },
			Progress: func(report check.Report) { call.Progressf("%s", describeHealth(report)) },
		})
	}
	plan := &op.Plan{Result: healthResult(report)}
	switch {
	case report.Healthy():
	case call.Test:
		plan.Comment = "Would wait. " + plan.Comment
	default:
		return plan, op.Errorf(op.Unhealthy, "%s", plan.Comment)
	}
	return plan, nil
}

func describeHealth(report check.Report) string {
	switch failed := report.With(check.Failed); {
	case report.Healthy():
		return "Calico is healthy"
	case len(failed) == 0:
		return "Calico is not known to be healthy: no check could be made"
	default:
		return "Calico is not healthy: " + strings.Join(failed, ", ") + " did not pass"
	}
}

func healthResult(report check.Report) op.Result {
	data := map[string]any{"healthy": report.Healthy(), "checks": report}
	for _, finding := range report {
		data[finding.Check] = finding.Facts
	}
	return op.Result{Comment: describeHealth(report) + ".\n" + report.String(), Data: data, Warnings: report.Warnings()}
}
