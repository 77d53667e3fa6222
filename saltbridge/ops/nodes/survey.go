package nodes

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/apiserver"
	"saltbridge/saltbridge/kube/node"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

// mostPodsNamed bounds the pods in one reason for which a node is blocked.
const mostPodsNamed = 3

type surveyArgs struct {
	Nodes               []string         `arg:"nodes" help:"The nodes to describe. When unset: all."`
	Selector            kubeapi.Selector `arg:"selector" help:"Describe only those whose labels match."`
	Metadata            bool             `arg:"metadata" default:"true" help:"Give each node's labels and annotations."`
	Budgets             bool             `arg:"budgets" default:"true" help:"Count each node's pods by disruption budget."`
	BlockingPods        []podMatch       `arg:"blocking_pods" help:"A node that runs such a pod is blocked."`
	BlockingAnnotations []string         `arg:"blocking_annotations" help:"A node with such an annotation is blocked. Give KEY, or KEY=VALUE."`
	ProbeAPI            bool             `arg:"probe_api" help:"Ask every API server whether it is ready."`
	ServerArgs
}

type podMatch struct {
	Selector  kubeapi.Selector `arg:"selector,required" help:"The pods' labels."`
	Namespace string           `arg:"namespace" help:"Their namespace. When unset: any."`
}

func (a *surveyArgs) Validate() error {
	lower(a.Nodes)
	for _, annotation := range a.BlockingAnnotations {
		if key, _, _ := strings.Cut(annotation, "="); len(validation.IsQualifiedName(strings.ToLower(key))) > 0 {
			return fmt.Errorf("blocking_annotations: %q cannot be an annotation's key; give KEY or KEY=VALUE", key)
		}
	}
	return a.ServerArgs.Validate()
}

// lower spells names as the kubelet registers them.
func lower(names []string) {
	for i, name := range names {
		names[i] = strings.ToLower(name)
	}
}

func (f *Family) surveyOperation() *op.Operation {
	return op.Declare(op.Spec[surveyArgs]{
		Info: op.Info{
			Function: "survey_nodes", Kind: op.Query, Timeout: 30 * time.Second,
			Help: "Report what decides which nodes can be taken out of service.\n\n" +
				"It makes the same few requests whatever the number of nodes. In the data, `nodes` has what `list_nodes` says of each " +
				"chosen node, with its `addresses`, `boot_id`, `labels` and `annotations`, and under `budgets` how many of its pods each " +
				"disruption budget covers. `budgets` gives for each of those how many evictions are `allowed`, and whether it is `whole`. " +
				"`missing` lists the named nodes that the cluster lacks.\n\n" +
				"The rest covers the whole cluster: `total`; `out`, the nodes that are cordoned or not ready; `blocked`, with the " +
				"reasons; and `api_servers`. When no nodes are named, `cluster` is the UID of the namespace kube-system.",
			Example: "selector=pool=gpu blocking_annotations=example.com/hold",
		},
		Plan: f.planSurvey,
	})
}

func (f *Family) planSurvey(ctx context.Context, call *op.Call, args *surveyArgs) (*op.Plan, error) {
	client, all, err := f.listNodes(ctx, call, args.KubeArgs)
	if err != nil {
		return nil, err
	}
	data, err := args.survey(ctx, client, all)
	if err != nil {
		return nil, kubeapi.Error(err)
	}
	out := map[string]any{}
	for name, current := range all {
		if current.Cordoned || !current.Ready {
			out[name] = nodeData(current)
		}
	}
	data["total"], data["out"] = len(all), out
	comment := fmt.Sprintf("Nodes in the cluster: %d, of which cordoned or not ready: %d.", len(all), len(out))
	return &op.Plan{Result: op.Result{Comment: comment, Data: data}}, nil
}

// choose sorts the named nodes, or all if names is nil, into those that the cluster has and the others.
func choose(all map[string]node.Node, names []string) (present, missing []string) {
	if names == nil {
		return slices.Sorted(maps.Keys(all)), []string{}
	}
	missing = []string{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if _, found := all[name]; found {
			present = append(present, name)
		} else {
			missing = append(missing, name)
		}
	}
	return present, missing
}

func (a *surveyArgs) survey(ctx context.Context, client *kube.Client, all map[string]node.Node) (map[string]any, error) {
	selector, err := labels.Parse(string(a.Selector))
	if err != nil {
		return nil, err
	}
	chosen, missing := choose(all, a.Nodes)
	chosen = slices.DeleteFunc(chosen, func(name string) bool { return !selector.Matches(labels.Set(all[name].Labels())) })
	counts, budgets := map[string]map[string]int{}, map[string]node.Budget{}
	if a.Budgets {
		if counts, budgets, err = node.Budgets(ctx, client, chosen); err != nil {
			return nil, err
		}
	}
	described := map[string]any{}
	for _, name := range chosen {
		described[name] = a.describe(all[name], counts[name])
	}
	data := map[string]any{"nodes": described, "missing": missing, "budgets": budgets}
	if data["blocked"], err = a.blocked(ctx, client, all); err != nil {
		return nil, err
	}
	if a.ProbeAPI {
		servers, err := a.find(ctx, client, all)
		if err != nil {
			return nil, err
		}
		data["api_servers"] = apiserver.Probe(ctx, client, servers)
	}
	if a.Nodes == nil {
		data["cluster"], err = clusterID(ctx, client)
	}
	return data, err
}

func (a *surveyArgs) describe(current node.Node, budgets map[string]int) map[string]any {
	data := nodeData(current)
	data["addresses"], data["budgets"] = current.Addresses(), neverNil(budgets)
	data["boot_id"] = current.BootID()
	if a.Metadata {
		data["labels"], data["annotations"] = neverNil(current.Labels()), neverNil(current.Annotations())
	}
	return data
}

func neverNil[V any](entries map[string]V) map[string]V {
	if entries == nil {
		return map[string]V{}
	}
	return entries
}

func (a *surveyArgs) blocked(ctx context.Context, client *kube.Client, all map[string]node.Node) (map[string][]string, error) {
	blocked := map[string][]string{}
	for _, annotation := range a.BlockingAnnotations {
		key, wanted, exact := strings.Cut(annotation, "=")
		for name, current := range all {
			if value, found := current.Annotations()[key]; found && (!exact || value == wanted) {
				blocked[name] = append(blocked[name], "it has the annotation "+annotation)
			}
		}
	}
	for _, match := range a.BlockingPods {
		byNode, err := node.PodsByNode(ctx, client, match.Namespace, string(match.Selector))
		if err != nil {
			return nil, err
		}
		for name, pods := range byNode {
			if running := node.Unfinished(pods); len(running) > 0 {
				named := strings.Join(running[:min(len(running), mostPodsNamed)], ", ")
				blocked[name] = append(blocked[name], fmt.Sprintf("it runs pods that match %s, such as %s", match.Selector, named))
			}
		}
	}
	return blocked, nil
}

// clusterID is nil for a user who may not read it.
func clusterID(ctx context.Context, client *kube.Client) (any, error) {
	namespace, err := kube.Fetch(ctx, client, func() (*corev1.Namespace, error) {
		return client.API.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	})
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot read the namespace kube-system: %w", err)
	}
	return namespace.UID, nil
}

// hostedBy returns the one node that has the URL's address, or "".
func hostedBy(all map[string]node.Node, server string) string {
	parsed, err := url.Parse(server)
	if err != nil {
		return ""
	}
	var hosts []string
	for name, current := range all {
		if slices.Contains(current.Addresses(), parsed.Hostname()) {
			hosts = append(hosts, name)
		}
	}
	if len(hosts) != 1 {
		return ""
	}
	return hosts[0]
}
