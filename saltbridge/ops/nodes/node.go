package nodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/node"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

// NodeArgs names a node.
type NodeArgs struct {
	Name string `arg:"name" help:"The node's name."`
	Node string `arg:"node" help:"The node's name, where it differs from name, as when name is the minion's id."`
	kubeapi.KubeArgs
}

// Validate leaves the node's name in Node. There is no default, so that a call
// to many minions cannot drain them all by omission.
func (a *NodeArgs) Validate() error {
	// The kubelet registers a host's name in lower case.
	a.Node = strings.ToLower(cmp.Or(a.Node, a.Name))
	if a.Node == "" {
		return errors.New("name the node, with name or node")
	}
	if len(validation.IsDNS1123Subdomain(a.Node)) > 0 {
		return fmt.Errorf("%q cannot be a node's name; give the name with the argument node", a.Node)
	}
	return nil
}

// CordonArgs names a node and the owner of its cordon.
type CordonArgs struct {
	NodeArgs
	Owner string `arg:"owner" default:"saltbridge" help:"In whose name the cordon is set and lifted. It is kept on the node, so any minion can use the same."`
}

func (a *CordonArgs) locks() []string { return []string{"node:" + a.Node} }

type uncordonArgs struct {
	CordonArgs
	Force bool `arg:"force" help:"Lift the cordon whoever set it."`
}

func (f *Family) nodeOperations() []*op.Operation {
	return []*op.Operation{
		op.Declare(op.Spec[NodeArgs]{
			Info: op.Info{
				Function: "node_status", Kind: op.Query, Timeout: 30 * time.Second,
				Help: `Report what the API server knows of a node.

The data holds ` + "`node`, `ready`, `unschedulable`, `cordon_owner`, `kubelet_version` and `server_version`" + `.
The owner is null unless saltbridge set the present cordon. A node still
counts as ready for up to a minute after its kubelet has died.`,
				Example: "worker-1",
			},
			Plan: f.planNodeStatus,
		}),
		op.Declare(op.Spec[kubeapi.KubeArgs]{
			Info: op.Info{
				Function: "list_nodes", Kind: op.Query, Timeout: 30 * time.Second,
				Help: "List the cluster's nodes.\n\n" +
					"The data's `nodes` maps each name to what `node_status` says of that node, without `server_version`.",
			},
			Plan: f.planListNodes,
		}),
		op.Declare(op.Spec[CordonArgs]{
			Info: op.Info{
				Function: "cordon", State: "node_cordoned", Kind: op.State, Timeout: 2 * time.Minute,
				Help: `Keep new pods off a node.

The cordon and its owner are written together. A cordon that is already there
keeps its owner.`,
				Example:      "worker-1 owner=disk-swap",
				StateExample: "worker-1:\n  saltbridge.node_cordoned:\n    - owner: disk-swap\n",
			},
			Locks: (*CordonArgs).locks,
			Plan:  f.planCordon,
		}),
		op.Declare(op.Spec[uncordonArgs]{
			Info: op.Info{
				Function: "uncordon", State: "node_uncordoned", Kind: op.State, Timeout: 2 * time.Minute,
				Help: `Lift the cordon that the same owner put on a node.

Anyone else's cordon stays unless forced. The function then fails, since the
node takes no pods. The state, which asks that its owner has no cordon there,
succeeds with a warning, so that an upgrade leaves such a node as it found it.

In any case it takes back the labels, annotations and taints that a drain or
avoid_nodes has set on the node for this owner.`,
				Example:      "worker-1 owner=disk-swap",
				StateExample: "worker-1:\n  saltbridge.node_uncordoned:\n    - owner: disk-swap\n",
			},
			Locks: (*uncordonArgs).locks,
			Plan:  f.planUncordon,
		}),
		f.drainOperation(),
	}
}

func (f *Family) readNode(ctx context.Context, call *op.Call, args NodeArgs) (*kube.Client, node.Node, error) {
	client, err := f.Cluster.Client(call, args.KubeArgs)
	if err != nil {
		return nil, node.Node{}, err
	}
	current, err := node.Read(ctx, client, args.Node)
	if errors.Is(err, node.ErrUnknown) {
		err = op.Errorf(op.NotFound, "%w; if it is registered under another name, give that with the argument node", err)
	}
	return client, current, kubeapi.Error(err)
}

func (f *Family) planNodeStatus(ctx context.Context, call *op.Call, args *NodeArgs) (*op.Plan, error) {
	client, current, err := f.readNode(ctx, call, *args)
	if err != nil {
		return nil, err
	}
	server, err := client.ServerVersion(ctx)
	if err != nil {
		return nil, kubeapi.Error(err)
	}
	result, readiness := report{node: current}.result(), "ready"
	if !current.Ready {
		readiness = "not ready"
	}
	result.Comment += fmt.Sprintf(" It is %s; its kubelet is %s and the API server is %s.",
		readiness, cmp.Or(current.KubeletVersion, "unknown"), server)
	result.Data["server_version"] = server
	return &op.Plan{Result: result}, nil
}

func (f *Family) listNodes(ctx context.Context, call *op.Call, args kubeapi.KubeArgs) (*kube.Client, map[string]node.Node, error) {
	client, err := f.Cluster.Client(call, args)
	if err != nil {
		return nil, nil, err
	}
	nodes, err := node.List(ctx, client)
	byName := map[string]node.Node{}
	for _, current := range nodes {
		byName[current.Name] = current
	}
	return client, byName, kubeapi.Error(err)
}

func (f *Family) planListNodes(ctx context.Context, call *op.Call, args *kubeapi.KubeArgs) (*op.Plan, error) {
	_, nodes, err := f.listNodes(ctx, call, *args)
	if err != nil {
		return nil, err
	}
	byName := map[string]any{}
	for name, current := range nodes {
		byName[name] = nodeData(current)
	}
	comment := fmt.Sprintf("Nodes in the cluster: %d.", len(nodes))
	return &op.Plan{Result: op.Result{Comment: comment, Data: map[string]any{"nodes": byName}}}, nil
}
