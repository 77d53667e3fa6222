// Package workload judges and awaits the rollouts of Deployments, DaemonSets and StatefulSets.
package workload

import (
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// The kinds of workload that roll out.
const (
	kindDaemonSet   = "daemonset"
	kindDeployment  = "deployment"
	kindStatefulSet = "statefulset"
)

var workloadKinds = []string{kindDaemonSet, kindDeployment, kindStatefulSet}

// Workload is a Deployment, DaemonSet or StatefulSet. Without a kind it stands
// for every one of that name.
type Workload struct{ Kind, Name string }

func (w Workload) String() string { return strings.TrimPrefix(w.Kind+"/"+w.Name, "/") }

func (w Workload) describe() string {
	if w.Kind == "" {
		return "a workload named " + w.Name
	}
	return w.String()
}

func (w Workload) means(other Workload) bool {
	return w.Name == other.Name && (w.Kind == "" || w.Kind == other.Kind)
}

// Parse reads a name, or "kind/name" with the kind in any of kubectl's
// spellings.
func Parse(text string) (Workload, error) {
	kind, name, hasKind := strings.Cut(text, "/")
	if !hasKind {
		kind, name = "", text
	}
	workload := Workload{Name: strings.ToLower(strings.TrimSpace(strings.TrimSuffix(name, "/")))}
	kind = strings.ToLower(strings.TrimSpace(kind))
	switch strings.TrimSuffix(strings.TrimSuffix(kind, ".apps"), ".v1") {
	case kindDeployment, "deployments", "deploy":
		workload.Kind = kindDeployment
	case kindDaemonSet, "daemonsets", "ds":
		workload.Kind = kindDaemonSet
	case kindStatefulSet, "statefulsets", "sts":
		workload.Kind = kindStatefulSet
	}
	if hasKind && workload.Kind == "" || len(validation.IsDNS1123Subdomain(workload.Name)) > 0 {
		return Workload{}, fmt.Errorf("want deployment/NAME, daemonset/NAME, statefulset/NAME or a workload's name, got %q", text)
	}
	return workload, nil
}

// Status is how far one workload has come.
type Status struct {
	Workload
	Namespace string
	// Missing says what is still to happen; it is empty once the current
	// generation has rolled out.
	Missing string

	// Unseen says that its controller has yet to see its last change.
	Unseen            bool
	Wanted, Available int32
	Selector          *metav1.LabelSelector
	Pod               corev1.PodSpec

	// spec leaves out the number of replicas, which an autoscaler changes at any time.
	spec any
	// stalled is set for a Deployment that is said to have passed its deadline.
	stalled *appsv1.Deployment
}

// podCounts is what the three kinds have in common.
type podCounts struct {
	observedGeneration int64
	// toUpdate is less than wanted in a partitioned StatefulSet.
	wanted, toUpdate, existing, updated, available int32
	// hint explains why no pod is being updated.
	hint string
}

const onDeleteHint = "; its strategy is OnDelete, so old pods stay until they are deleted"

func (n podCounts) status(kind string, object metav1.Object) Status {
	status := Status{
		Workload: Workload{kind, object.GetName()}, Namespace: object.GetNamespace(),
		Unseen: n.observedGeneration < object.GetGeneration(), Wanted: n.wanted, Available: n.available,
	}
	switch {
	case object.GetDeletionTimestamp() != nil:
		status.Missing = "it is being deleted"
	case status.Unseen:
		status.Missing = fmt.Sprintf("its controller has not yet seen generation %d", object.GetGeneration())
	case n.updated < n.toUpdate:
		status.Missing = fmt.Sprintf("%d of %d pods are updated%s", n.updated, n.toUpdate, n.hint)
	case n.existing > n.wanted:
		status.Missing = fmt.Sprintf("%d pods exist and %d are wanted", n.existing, n.wanted)
	case n.available < n.wanted:
		status.Missing = fmt.Sprintf("%d of %d pods are available", n.available, n.wanted)
	}
	return status
}

func replicasOf(replicas *int32) int32 {
	if replicas == nil {
		return 1
	}
	return *replicas
}

func deploymentStatus(d *appsv1.Deployment) Status {
	wanted := replicasOf(d.Spec.Replicas)
	counts := podCounts{
		observedGeneration: d.Status.ObservedGeneration, wanted: wanted, toUpdate: wanted,
		existing: d.Status.Replicas, updated: d.Status.UpdatedReplicas, available: d.Status.AvailableReplicas,
	}
	if d.Spec.Paused {
		counts.hint = "; it is paused"
	}
	status, spec := counts.status(kindDeployment, d), d.Spec
	spec.Replicas = nil
	status.spec, status.Selector, status.Pod = spec, spec.Selector, spec.Template.Spec
	if status.Missing == "" || status.Unseen {
		return status
	}
	for _, condition := range d.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure {
			status.Missing += "; " + condition.Message
		}
	}
	if stallCondition(d) != nil {
		status.stalled = d
	}
	return status
}

func daemonSetStatus(d *appsv1.DaemonSet) Status {
	wanted := d.Status.DesiredNumberScheduled
	counts := podCounts{
		observedGeneration: d.Status.ObservedGeneration, wanted: wanted, toUpdate: wanted,
		existing: d.Status.CurrentNumberScheduled, updated: d.Status.UpdatedNumberScheduled, available: d.Status.NumberAvailable,
	}
	if d.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType {
		counts.hint = onDeleteHint
	}
	status := counts.status(kindDaemonSet, d)
	status.spec, status.Selector, status.Pod = d.Spec, d.Spec.Selector, d.Spec.Template.Spec
	return status
}

func statefulSetStatus(s *appsv1.StatefulSet) Status {
	wanted := replicasOf(s.Spec.Replicas)
	counts := podCounts{
		observedGeneration: s.Status.ObservedGeneration, wanted: wanted, toUpdate: wanted,
		existing: s.Status.Replicas, updated: s.Status.UpdatedReplicas, available: s.Status.ReadyReplicas,
	}
	// Servers that know no minReadySeconds count no available replicas.
	if s.Spec.MinReadySeconds > 0 {
		counts.available = s.Status.AvailableReplicas
	}
	if rolling := s.Spec.UpdateStrategy.RollingUpdate; rolling != nil && rolling.Partition != nil {
		counts.toUpdate -= *rolling.Partition
	}
	if s.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
		counts.hint = onDeleteHint
	}
	status, spec := counts.status(kindStatefulSet, s), s.Spec
	spec.Replicas = nil
	status.spec, status.Selector, status.Pod = spec, spec.Selector, spec.Template.Spec
	return status
}
