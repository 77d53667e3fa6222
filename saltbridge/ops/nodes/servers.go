package nodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/apiserver"
	"saltbridge/saltbridge/kube/node"
	"saltbridge/saltbridge/kubelet"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

// ServerArgs is embedded by operations that ask every API server.
type ServerArgs struct {
	APIServers []string `arg:"api_servers" help:"URLs of more API servers. Name those that do not run as kubeadm's pods, since a cluster forgets one that has stopped."`
	kubeapi.KubeArgs
}

// Validate spells the URLs as the cluster's own are.
func (a *ServerArgs) Validate() error {
	for i, server := range a.APIServers {
		a.APIServers[i] = strings.TrimRight(server, "/")
		if parsed, err := url.Parse(server); err != nil || parsed.Scheme != "https" || parsed.Host == "" || parsed.User != nil {
			return errors.New("api_servers: want URLs such as https://192.0.2.1:6443")
		}
	}
	return nil
}

func (a *ServerArgs) find(ctx context.Context, client *kube.Client, all map[string]node.Node) ([]apiserver.Server, error) {
	servers, err := kube.Fetch(ctx, client, func() ([]apiserver.Server, error) { return apiserver.Find(ctx, client, a.APIServers) })
	if err != nil {
		return nil, fmt.Errorf("cannot list the API servers: %w", err)
	}
	for i, server := range servers {
		servers[i].Node = cmp.Or(server.Node, hostedBy(all, server.URL))
	}
	return servers, nil
}

type checkServersArgs struct {
	UpgradeTo      string   `arg:"upgrade_to" help:"Fail if a server was asked for an API that this version removes, as in '1.34'."`
	IgnoreAPIs     []string `arg:"ignore_apis" help:"Such APIs whose callers are dealt with, as in batch/v1beta1/cronjobs or batch/v1beta1."`
	KubeletVersion string   `arg:"kubelet_version" help:"Fail if the version-skew policy forbids this kubelet with any server."`
	Tolerate       []string `arg:"tolerate" help:"Nodes, or URLs, whose servers are known to be down."`
	ServerArgs
}

func (a *checkServersArgs) Validate() error {
	for name, value := range map[string]string{"upgrade_to": a.UpgradeTo, "kubelet_version": a.KubeletVersion} {
		if err := kubelet.CheckVersion(value); value != "" && err != nil {
			return fmt.Errorf("argument %q: %w", name, err)
		}
	}
	return a.ServerArgs.Validate()
}

func (f *Family) checkServersOperation() *op.Operation {
	return op.Declare(op.Spec[checkServersArgs]{
		Info: op.Info{
			Function: "check_api_servers", Kind: op.Query, Timeout: 2 * time.Minute,
			Help: "Ask every API server for its version, and check an upgrade against them all.\n\n" +
				"It fails if a server does not answer. The data has `servers`, the `oldest` and `newest` version, and `removed_apis`.\n\n" +
				"Each server counts the deprecated APIs that it was asked for since it started, but not by whom. " +
				"Its audit log has the callers, under the annotation `k8s.io/removed-release`.",
			Example: "upgrade_to=v1.34.3",
		},
		Plan: f.planCheckServers,
	})
}

// removedAPI is one that is still asked for.
type removedAPI struct {
	API       string   `json:"api"`
	RemovedIn string   `json:"removed_in"`
	Servers   []string `json:"servers"`
}

func (f *Family) planCheckServers(ctx context.Context, call *op.Call, args *checkServersArgs) (*op.Plan, error) {
	client, all, err := f.listNodes(ctx, call, args.KubeArgs)
	if err != nil {
		return nil, err
	}
	servers, err := args.find(ctx, client, all)
	if err != nil {
		return nil, kubeapi.Error(err)
	}
	statuses := apiserver.Versions(ctx, client, servers)
	answering, faults := args.judge(statuses)
	removed, more := args.removedAPIs(ctx, client, answering)
	plan := &op.Plan{Result: op.Result{Data: map[string]any{"servers": statuses, "removed_apis": removed}}}
	if len(answering) > 0 {
		oldest, newest := slices.MinFunc(answering, byVersion).Version, slices.MaxFunc(answering, byVersion).Version
		plan.Data["oldest"], plan.Data["newest"] = oldest, newest
		plan.Comment = fmt.Sprintf("%d of %d API servers answer; the oldest is %s and the newest %s.", len(answering), len(statuses), oldest, newest)
	} else if len(faults) == 0 {
		faults = []string{"no API server answers at its own address"}
	}
	if faults = append(faults, more...); len(faults) > 0 {
		return plan, op.Errorf(op.Refused, "%s", strings.Join(faults, "\n"))
	}
	return plan, nil
}

func byVersion(a, b apiserver.Status) int {
	first, err := version.ParseGeneric(a.Version)
	if err != nil {
		return 0
	}
	order, _ := first.Compare(b.Version) // One that cannot be read is no older or newer.
	return order
}

func (a *checkServersArgs) judge(statuses []apiserver.Status) (answering []apiserver.Status, faults []string) {
	for _, server := range statuses {
		if server.Version == "" {
			if !slices.Contains(a.Tolerate, server.Node) && !slices.Contains(a.Tolerate, server.URL) {
				faults = append(faults, fmt.Sprintf("the API server %s %s; start it, or name it in tolerate", server, server.Fault))
			}
			continue
		}
		answering = append(answering, server)
		if err := kubelet.CheckSkew(a.KubeletVersion, server.Version); a.KubeletVersion != "" && err != nil {
			faults = append(faults, fmt.Sprintf("%v, at %s", err, server))
		}
	}
	return answering, faults
}

func (a *checkServersArgs) removedAPIs(ctx context.Context, client *kube.Client, servers []apiserver.Status) (removed []removedAPI, faults []string) {
	removed = []removedAPI{}
	target, err := version.ParseGeneric(a.UpgradeTo)
	if err != nil {
		return removed, nil // None was given.
	}
	byName := map[string]removedAPI{}
	for _, server := range servers {
		apis, err := server.RemovedAPIs(ctx, client, target)
		if err != nil {
			faults = append(faults, fmt.Sprintf("cannot learn which APIs are in use: the API server %s %v", server, err))
		}
		for name, release := range apis {
			if !slices.ContainsFunc(a.IgnoreAPIs, func(ignored string) bool { return strings.HasPrefix(name+"/", ignored+"/") }) {
				byName[name] = removedAPI{name, release, append(byName[name].Servers, server.String())}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		api := byName[name]
		removed = append(removed, api)
		faults = append(faults, fmt.Sprintf("%s is removed in %s, and was asked for at %s; move its callers, and then name it in ignore_apis",
			name, api.RemovedIn, strings.Join(api.Servers, ", ")))
	}
	return removed, faults
}
