package services

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/apiserver"
	"saltbridge/saltbridge/kubelet"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/ops/units"
	"saltbridge/saltbridge/service"
	"saltbridge/saltbridge/systemd"
)

type kubeletArgs struct {
	ServiceArgs
	KubeletWait
	APIServerMoves bool   `arg:"api_server_moves" help:"The API server changes version with this kubelet, as on a hyperkube control node, so the version-skew policy is not checked."`
	Binary         string `arg:"binary,path" help:"The kubelet that the unit starts, to ask for its version. When unset: the unit's ExecStart, or what runs behind a wrapper."`
}

// KubeletWait is what a kubelet must show, beyond what any service must.
type KubeletWait struct {
	Node      string `arg:"node" help:"The node's name. When unset: the kubelet's --hostname-override, or the host's name."`
	Version   string `arg:"version" help:"The version that the node must report, as in '1.34' or 'v1.34.3'."`
	HealthURL string `arg:"health_url" help:"The kubelet's health endpoint. When unset: what its flags and configuration say."`
	kubeapi.KubeArgs
}

func (a *kubeletArgs) Validate() error {
	// The kubelet registers its name in lower case.
	a.Node = strings.ToLower(a.Node)
	if a.Version != "" {
		if err := kubelet.CheckVersion(a.Version); err != nil {
			return fmt.Errorf("argument \"version\": %w", err)
		}
	}
	if a.HealthURL != "" {
		if probe := kubelet.HealthProbe(a.HealthURL); probe.Validate() != nil || !probe.Public() {
			return errors.New("argument \"health_url\": want an http:// or https:// URL without a password or a query")
		}
	}
	return a.ServiceArgs.Validate()
}

func (f *Family) kubeletOperations() []*op.Operation {
	declare := func(info op.Info) *op.Operation {
		info.Timeout, info.Codes = 5*time.Minute, units.Codes
		return op.Declare(op.Spec[kubeletArgs]{
			Info:  info,
			Locks: func(args *kubeletArgs) []string { return units.Lock(args.Name) },
			Plan: func(ctx context.Context, call *op.Call, args *kubeletArgs) (*op.Plan, error) {
				j := &job{family: f, call: call, args: &args.ServiceArgs, always: info.Kind == op.Action, kubelet: args}
				plan, err := j.plan(ctx)
				// A dry run names the node, also one that fails.
				if j.node != "" {
					plan = cmp.Or(plan, &op.Plan{Result: op.Result{Data: map[string]any{}}})
					plan.Data["node"] = j.node
				}
				return plan, err
			},
			Recover: f.recoverService,
		})
	}
	return []*op.Operation{
		declare(op.Info{
			Function: "ensure_kubelet", State: "kubelet_ready", Kind: op.State,
			Help: "Start the kubelet, and wait until the cluster has heard from it.\n\n" +
				"This is `service_ready`, and also: the kubelet's health endpoint answers, and the API server has a " +
				"Ready heartbeat from this very process, at `version` if that is given. An API server that is " +
				"restarting is waited out. A kubelet that would break the version-skew policy with any API server that it can reach is not started.\n\n" +
				"It is also restarted when its kubeconfig or a certificate authority has changed, but not for its own rotation.\n\n" +
				"Without a `kubeconfig` here or in the daemon's configuration, the kubelet's own is used.",
			Example: "kubelet version=v1.34.3",
			StateExample: `kubelet:
  saltbridge.kubelet_ready:
    - version: '1.34'
    - restart_on:
      - /var/lib/kubelet/config.yaml`,
		}),
		declare(op.Info{
			Function: "restart_kubelet", Kind: op.Action,
			Help: "Restart the kubelet, and wait until the cluster has heard from it.\n\n" +
				"This is `ensure_kubelet` with a restart on every call.",
			Example: "kubelet",
		}),
	}
}

func (w *KubeletWait) client(cluster kubeapi.Cluster, call *op.Call, s systemd.Status) (*kube.Client, error) {
	args := w.KubeArgs
	args.Kubeconfig = cmp.Or(args.Kubeconfig, cluster.Kubeconfig, kubelet.CommandOf(s).Flag("--kubeconfig"))
	return cluster.Client(call, args)
}

// guardKubelet fails what cannot end well before anything is stopped.
func (j *job) guardKubelet(ctx context.Context, needs *service.Needs) error {
	args := j.kubelet
	own, _ := kubelet.NodeName(kubelet.CommandOf(needs.Status)) // The wait reports the error.
	j.node = cmp.Or(args.Node, own)
	client, clientErr := args.client(j.family.Cluster, j.call, needs.Status)
	// A kubelet that joins a cluster writes its kubeconfig after it starts.
	missing := errors.Is(clientErr, kube.ErrNoKubeconfig) || errors.Is(clientErr, fs.ErrNotExist)
	mustExist := needs.Status.Running() && args.Kubeconfig != "" && !j.call.IsStateDryRun()
	if clientErr != nil && (!missing || mustExist) {
		return clientErr
	}
	return kubelet.Guard{
		Version: args.Version, Binary: args.Binary, APIServerMoves: args.APIServerMoves,
		DryRun: j.call.Test, MayBeInstalled: j.call.IsStateDryRun(),
		ServerVersion: func(ctx context.Context) (string, error) {
			if clientErr != nil {
				return "", kubeapi.Error(clientErr)
			}
			version, err := client.ServerVersion(ctx)
			return version, kubeapi.Error(err)
		},
		Servers: func(ctx context.Context) ([]apiserver.Status, error) {
			return kubelet.CommandOf(needs.Status).ReachableServers(ctx, client)
		},
	}.Check(ctx, needs)
}
