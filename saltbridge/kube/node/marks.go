package node

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	marksAnnotation = "saltbridge/marks"
	avoidTaint      = "saltbridge/pending"
)

// IsNote tells the annotations that are saltbridge's own records.
func IsNote(annotation string) bool {
	return annotation == marksAnnotation || annotation == evictedAnnotation
}

// mark is a label or an annotation that an owner has set, and is to take back.
type mark struct {
	Owner string `json:"owner"`
	Key   string `json:"key"`
	Label bool   `json:"label"`
	// Previous is nil if the key was not there.
	Previous *string `json:"previous"`
}

// LeaveLoadBalancers has cloud controllers take the node out of external load
// balancers, which a cordon does not. A label that is there already is not the owner's.
func LeaveLoadBalancers(owner string) Edit {
	return func(node *corev1.Node) error {
		if metav1.HasLabel(node.ObjectMeta, corev1.LabelNodeExcludeBalancers) {
			return nil
		}
		metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelNodeExcludeBalancers, "true")
		return remember(node, mark{Owner: owner, Key: corev1.LabelNodeExcludeBalancers, Label: true})
	}
}

// KeepFromAutoscalers stops the cluster autoscaler and Karpenter from removing the node for being empty.
func KeepFromAutoscalers(owner string) Edit {
	return func(node *corev1.Node) error {
		for _, key := range []string{"cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"} {
			made := mark{Owner: owner, Key: key}
			if previous, found := node.Annotations[key]; previous == "true" {
				continue
			} else if found {
				made.Previous = &previous
			}
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, "true")
			if err := remember(node, made); err != nil {
				return err
			}
		}
		return nil
	}
}

func remember(node *corev1.Node, made mark) error {
	marks, err := readNote[mark](node, marksAnnotation)
	if err != nil {
		return err
	}
	marks = slices.DeleteFunc(marks, func(old mark) bool { return old.Key == made.Key })
	return writeNote(node, marksAnnotation, append(marks, made))
}

// Unmark takes back what the owner has set on the node, or with force what any owner has.
func Unmark(owner string, force bool) Edit {
	return func(node *corev1.Node) error {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
			return taint.Key == avoidTaint && (force || taint.Value == owner)
		})
		marks, err := readNote[mark](node, marksAnnotation)
		// Force is the way out of a record that cannot be read.
		if err != nil && !force {
			return err
		}
		var kept []mark
		for _, made := range marks {
			values := node.Annotations
			if made.Label {
				values = node.Labels
			}
			switch {
			case made.Owner != owner && !force:
				kept = append(kept, made)
			case values[made.Key] != "true":
				// Someone has changed it since, so it is theirs.
			case made.Previous == nil:
				delete(values, made.Key)
			default:
				values[made.Key] = *made.Previous
			}
		}
		return writeNote(node, marksAnnotation, kept)
	}
}

// Avoid gives the node the owner's taint, or takes that away. With it, the
// scheduler prefers other nodes. A node has room for only one owner's.
func Avoid(owner string, avoided bool) Edit {
	return func(node *corev1.Node) error {
		at := slices.IndexFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == avoidTaint })
		if avoided && at < 0 {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: avoidTaint, Value: owner, Effect: corev1.TaintEffectPreferNoSchedule})
		} else if !avoided && at >= 0 && node.Spec.Taints[at].Value == owner {
			node.Spec.Taints = slices.Delete(node.Spec.Taints, at, at+1)
		}
		return nil
	}
}
