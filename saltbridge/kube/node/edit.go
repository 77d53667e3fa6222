package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/kube"
)

const (
	marksFieldManager = "saltbridge-maintenance"
	// noteFormat is that of the JSON in this package's annotations.
	noteFormat = 1
)

// Edit changes a node's labels, annotations or taints in memory. Applied to its own result, it changes nothing.
type Edit func(*corev1.Node) error

// Difference names the labels, annotations and taints that an edit changes.
// Each value is the new one, or nil for a removal.
type Difference struct {
	Labels      map[string]any
	Annotations map[string]any
	// Taints is the whole new list, or nil if that stays.
	Taints []corev1.Taint
}

// Empty reports whether the edit has nothing to do.
func (d Difference) Empty() bool { return len(d.Labels)+len(d.Annotations) == 0 && d.Taints == nil }

// Preview says what the edits would change.
func (n Node) Preview(edits ...Edit) (Difference, error) {
	after := n.object.DeepCopy()
	for _, edit := range edits {
		if err := edit(after); err != nil {
			return Difference{}, err
		}
	}
	difference := Difference{Labels: changed(n.object.Labels, after.Labels), Annotations: changed(n.object.Annotations, after.Annotations)}
	if !equality.Semantic.DeepEqual(n.object.Spec.Taints, after.Spec.Taints) {
		difference.Taints = append([]corev1.Taint{}, after.Spec.Taints...)
	}
	return difference, nil
}

func changed(before, after map[string]string) map[string]any {
	changes := map[string]any{}
	for key := range before {
		if _, stays := after[key]; !stays {
			changes[key] = nil
		}
	}
	for key, value := range after {
		if old, had := before[key]; !had || old != value {
			changes[key] = value
		}
	}
	return changes
}

// Change makes the edits in one patch, on the condition that the node is as they saw it.
// It returns the node as it is afterwards, and what was changed.
func Change(ctx context.Context, c *kube.Client, node Node, edits ...Edit) (Node, Difference, error) {
	var attempted Difference
	for {
		difference, err := node.Preview(edits...)
		if err != nil || difference.Empty() {
			// A patch whose answer was lost meets a conflict when it is repeated.
			return node, attempted, err
		}
		attempted = difference
		after, err := patch(ctx, c, node, difference)
		if apierrors.IsConflict(err) {
			after, err = Read(ctx, c, node.Name)
		} else if err == nil {
			if left, _ := after.Preview(edits...); !left.Empty() {
				err = errors.New("the API server accepted the change but did not make it; look for a mutating admission webhook")
			}
		}
		if err != nil {
			return node, Difference{}, fmt.Errorf("cannot change the labels, annotations or taints of node %s: %w", node.Name, err)
		}
		node = after
	}
}

func patch(ctx context.Context, c *kube.Client, node Node, difference Difference) (Node, error) {
	body := map[string]any{"metadata": map[string]any{
		"resourceVersion": node.resourceVersion, "labels": difference.Labels, "annotations": difference.Annotations,
	}}
	if difference.Taints != nil {
		body["spec"] = map[string]any{"taints": difference.Taints}
	}
	text, err := json.Marshal(body)
	if err != nil {
		return node, err
	}
	object, err := kube.Fetch(ctx, c, func() (*corev1.Node, error) {
		return c.API.Nodes().Patch(ctx, node.Name, types.MergePatchType, text, metav1.PatchOptions{FieldManager: marksFieldManager})
	})
	if apierrors.IsNotFound(err) {
		return node, ErrUnknown
	} else if err != nil {
		return node, err
	}
	return summarize(object), nil
}

// note is a list that saltbridge keeps in an annotation of a node.
type note[T any] struct {
	Format int `json:"format"`
	Items  []T `json:"items"`
}

func readNote[T any](node *corev1.Node, annotation string) ([]T, error) {
	text, found := node.Annotations[annotation]
	if !found {
		return nil, nil
	}
	var stored note[T]
	err := durable.DecodeJSON(fmt.Sprintf("the annotation %s of node %s", annotation, node.Name), []byte(text), noteFormat, &stored)
	return stored.Items, err
}

func writeNote[T any](node *corev1.Node, annotation string, items []T) error {
	if len(items) == 0 {
		delete(node.Annotations, annotation)
		return nil
	}
	text, err := json.Marshal(note[T]{Format: noteFormat, Items: items})
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotation, string(text))
	return err
}
