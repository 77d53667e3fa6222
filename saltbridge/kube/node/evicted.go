package node

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/wait"
)

const evictedAnnotation = "saltbridge/evicted"

var returnPace = wait.Pace{First: 50 * time.Millisecond, Longest: 500 * time.Millisecond}

// Workload is a Deployment, a StatefulSet or a ReplicaSet that loses pods to a drain.
type Workload struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
	// Available is how many pods it had before. One that was short of some need not get better.
	Available int32 `json:"available"`
}

func (w Workload) String() string { return w.Namespace + "/" + w.Kind + "/" + w.Name }

// Is reports whether the word names the workload, in one of the ways that cluster_health takes.
func (w Workload) Is(word string) bool {
	return slices.Contains([]string{w.String(), w.Name, w.Kind + "/" + w.Name, w.Namespace + "/" + w.Name}, word)
}

// scale is what the three kinds have in common.
type scale struct {
	object            metav1.Object
	selector          *metav1.LabelSelector
	wanted, available int32
}

// read returns nil for a workload that is gone.
func (w Workload) read(ctx context.Context, c *kube.Client) (*scale, error) {
	apps, options := c.API, metav1.GetOptions{}
	found, err := kube.Fetch(ctx, c, func() (*scale, error) {
		switch w.Kind {
		case "deployment":
			o, err := apps.Deployments(w.Namespace).Get(ctx, w.Name, options)
			return &scale{o, o.Spec.Selector, ptr.Deref(o.Spec.Replicas, 1), o.Status.AvailableReplicas}, err
		case "statefulset":
			o, err := apps.StatefulSets(w.Namespace).Get(ctx, w.Name, options)
			return &scale{o, o.Spec.Selector, ptr.Deref(o.Spec.Replicas, 1), o.Status.ReadyReplicas}, err
		}
		o, err := apps.ReplicaSets(w.Namespace).Get(ctx, w.Name, options)
		return &scale{o, o.Spec.Selector, ptr.Deref(o.Spec.Replicas, 1), o.Status.AvailableReplicas}, err
	})
	if apierrors.IsNotFound(err) || err == nil && found.object.GetDeletionTimestamp() != nil {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", w, err)
	}
	return found, nil
}

func controllerOf(object metav1.Object) (Workload, bool) {
	owner := metav1.GetControllerOf(object)
	if owner == nil || owner.APIVersion != appsv1.SchemeGroupVersion.String() || owner.Kind == "DaemonSet" {
		return Workload{}, false
	}
	return Workload{Namespace: object.GetNamespace(), Kind: strings.ToLower(owner.Kind), Name: owner.Name}, true
}

// Workloads reads those that the surveyed drain takes pods from.
func (s DrainSurvey) Workloads(ctx context.Context, c *kube.Client) (workloads []Workload, err error) {
	seen := map[Workload]bool{}
	for _, pod := range s.evicted {
		// A ReplicaSet stands for its Deployment, which may replace it in the meantime.
		for workload, controlled := controllerOf(pod); controlled && !seen[workload]; {
			seen[workload] = true
			found, err := workload.read(ctx, c)
			if err != nil {
				return nil, err
			} else if found == nil {
				break
			}
			if parent, controlled := controllerOf(found.object); controlled {
				workload = parent
				continue
			}
			if workload.Available = min(found.wanted, found.available); workload.Available > 0 {
				workloads = append(workloads, workload)
			}
			break
		}
	}
	return workloads, nil
}

// NoteEvicted notes the workloads on the node, so that anyone can wait for them later.
// It adds to what an earlier drain has noted, since nobody has seen those come back.
func NoteEvicted(workloads []Workload) Edit {
	return func(node *corev1.Node) error {
		earlier, err := readNote[Workload](node, evictedAnnotation)
		if err != nil {
			return err
		}
		all := slices.Concat(workloads, earlier)
		slices.SortFunc(all, func(a, b Workload) int {
			return cmp.Or(cmp.Compare(a.String(), b.String()), cmp.Compare(b.Available, a.Available))
		})
		return writeNote(node, evictedAnnotation, slices.CompactFunc(all, func(a, b Workload) bool { return a.Is(b.String()) }))
	}
}

// ForgetEvicted removes the note.
func ForgetEvicted(node *corev1.Node) error { return writeNote[Workload](node, evictedAnnotation, nil) }

// Evicted returns the workloads that are noted on the node.
func (n Node) Evicted() ([]Workload, error) { return readNote[Workload](n.object, evictedAnnotation) }

// AwaitWorkloads waits until each has as many pods available as it had, or as it now wants if that is fewer.
func AwaitWorkloads(ctx context.Context, c *kube.Client, workloads []Workload, progress func(string)) error {
	var lacking []string
	err := returnPace.Until(ctx, func() (bool, error) {
		var left []Workload
		var faults []string
		for _, workload := range workloads {
			fault, err := workload.shortfall(ctx, c)
			if err != nil {
				return false, err
			} else if fault != "" {
				left, faults = append(left, workload), append(faults, fault)
			}
		}
		if workloads, lacking = left, faults; len(left) > 0 {
			progress(strings.Join(lacking, "; "))
		}
		return len(left) == 0, nil
	})
	if err != nil {
		return kube.WithRemainder(err, "not yet available again", lacking)
	}
	return nil
}

func (w Workload) shortfall(ctx context.Context, c *kube.Client) (string, error) {
	found, err := w.read(ctx, c)
	if found == nil {
		return "", err
	}
	needed, available := min(w.Available, found.wanted), found.available
	if available >= needed {
		// The status may be from before the evictions, so the pods must agree.
		pods, err := listPods(ctx, c, w.Namespace, metav1.FormatLabelSelector(found.selector))
		if err != nil {
			return "", err
		}
		available = int32(len(slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !isServing(pod) })))
	}
	if available >= needed {
		return "", nil
	}
	return fmt.Sprintf("%s has %d of %d pods", w, available, needed), nil
}

func isServing(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	})
}
