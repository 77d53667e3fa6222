// Package node reads, marks, cordons and drains Kubernetes nodes.
package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"saltbridge/saltbridge/kube"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	cordonOwnerAnnotation = "saltbridge/cordon-owner"
	cordonFieldManager    = "saltbridge-cordon"
)

// firstManagedFields starts the server's record of who sets each field, which
// it keeps only for objects that already have one.
var firstManagedFields = json.RawMessage(`[{"manager": "` + cordonFieldManager + `", "operation": "Update", "apiVersion": "v1",
	"fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {"f:unschedulable": {}}}}]`)

// ErrUnknown says that the cluster has no node of that name.
var ErrUnknown = errors.New("the cluster has no such node")

// Node is what the API server says of a node.
type Node struct {
	Name           string
	KubeletVersion string
	// Ready may stay true for a minute after the kubelet has died.
	Ready    bool
	Cordoned bool
	// CordonOwner is empty unless saltbridge set the present cordon.
	CordonOwner string

	object          *corev1.Node
	resourceVersion string
	// tracked is true when the server records who sets each field.
	tracked bool
}

// Read reads a node. It waits out an outage.
func Read(ctx context.Context, c *kube.Client, name string) (Node, error) {
	object, err := kube.Fetch(ctx, c, func() (*corev1.Node, error) {
		return c.API.Nodes().Get(ctx, name, metav1.GetOptions{})
	})
	if apierrors.IsNotFound(err) {
		err = ErrUnknown
	}
	if err != nil {
		return Node{}, fmt.Errorf("cannot read node %s: %w", name, err)
	}
	return summarize(object), nil
}

// List reads all nodes. It waits out an outage.
func List(ctx context.Context, c *kube.Client) (nodes []Node, err error) {
	list, err := kube.Fetch(ctx, c, func() (*corev1.NodeList, error) {
		return c.API.Nodes().List(ctx, metav1.ListOptions{})
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list the nodes: %w", err)
	}
	for i := range list.Items {
		nodes = append(nodes, summarize(&list.Items[i]))
	}
	return nodes, nil
}

func summarize(object *corev1.Node) Node {
	node := Node{
		Name:           object.Name,
		KubeletVersion: object.Status.NodeInfo.KubeletVersion,
		Cordoned:       object.Spec.Unschedulable,
		Ready: slices.ContainsFunc(object.Status.Conditions, func(condition corev1.NodeCondition) bool {
			return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
		}),
		object:          object,
		resourceVersion: object.ResourceVersion,
		tracked:         len(object.ManagedFields) > 0,
	}
	// The annotation outlives `kubectl uncordon; kubectl cordon`, but the
	// server's record of who last set each field does not. Servers before 1.18
	// keep no such record.
	if node.Cordoned && (!node.tracked || slices.ContainsFunc(object.ManagedFields, isOurCordon)) {
		node.CordonOwner = object.Annotations[cordonOwnerAnnotation]
	}
	return node
}

func isOurCordon(entry metav1.ManagedFieldsEntry) bool {
	if entry.Manager != cordonFieldManager || entry.FieldsV1 == nil {
		return false
	}
	var managed struct {
		Spec map[string]any `json:"f:spec"`
	}
	text, err := entry.FieldsV1.MarshalJSON()
	return err == nil && json.Unmarshal(text, &managed) == nil && managed.Spec["f:unschedulable"] != nil
}

// MayUncordon reports whether the node has a cordon that owner may lift.
func (n Node) MayUncordon(owner string, force bool) bool {
	return n.Cordoned && (force || n.CordonOwner == owner)
}

// Cordon makes a node unschedulable in owner's name, unless it is so already.
// It returns the node as it is afterwards.
func Cordon(ctx context.Context, c *kube.Client, node Node, owner string) (Node, error) {
	node, err := patchCordon(ctx, c, node, true, owner, func(n Node) bool { return !n.Cordoned })
	if err != nil {
		err = fmt.Errorf("cannot cordon node %s: %w", node.Name, err)
	}
	return node, err
}

// Uncordon lifts a cordon if MayUncordon allows it. It returns the node as it
// is afterwards.
func Uncordon(ctx context.Context, c *kube.Client, node Node, owner string, force bool) (Node, error) {
	node, err := patchCordon(ctx, c, node, nil, nil, func(n Node) bool { return n.MayUncordon(owner, force) })
	if err != nil {
		err = fmt.Errorf("cannot uncordon node %s: %w", node.Name, err)
	}
	return node, err
}

// patchCordon writes the cordon and its owner together (nil removes), on the
// condition that the node has not changed since wanted looked at it.
func patchCordon(ctx context.Context, c *kube.Client, node Node, unschedulable, owner any, wanted func(Node) bool) (Node, error) {
	options := metav1.PatchOptions{FieldManager: cordonFieldManager}
	for wanted(node) {
		metadata := map[string]any{"resourceVersion": node.resourceVersion, "annotations": map[string]any{cordonOwnerAnnotation: owner}}
		if owner != nil && !node.tracked {
			metadata["managedFields"] = firstManagedFields
		}
		patch, err := json.Marshal(map[string]any{"metadata": metadata, "spec": map[string]any{"unschedulable": unschedulable}})
		if err != nil {
			return node, err
		}
		object, err := kube.Fetch(ctx, c, func() (*corev1.Node, error) {
			return c.API.Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, options)
		})
		if err == nil {
			if node = summarize(object); wanted(node) {
				return node, errors.New("the API server accepted the change but did not make it; look for a mutating admission webhook")
			}
			break
		}
		if !apierrors.IsConflict(err) {
			return node, err
		}
		fresh, err := Read(ctx, c, node.Name)
		if err != nil {
			return node, err
		}
		node = fresh
	}
	return node, nil
}
