package kube

import (
	"errors"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// ErrRolloutStuck says that a Deployment has passed its progress deadline.
var ErrRolloutStuck = errors.New("it has exceeded its progress deadline")

// The kinds of workload that roll out.
const (
	kindDaemonSet   = "daemonset"
	kindDeployment  = "deployment"
	kindStatefulSet = "statefulset"
)

// Workload is a Deployment, DaemonSet or StatefulSet.
type Workload struct{ Kind, Name string }

func (w Workload) String() string { return w.Kind + "/" + w.Name }

// ParseWorkload reads "kind/name", with the kind in any of kubectl's spellings.
func ParseWorkload(text string) (Workload, error) {
	kind, name, _ := strings.Cut(text, "/")
	workload := Workload{Name: strings.TrimSpace(strings.TrimSuffix(name, "/"))}
	kind = strings.ToLower(strings.TrimSpace(kind))
	switch strings.TrimSuffix(strings.TrimSuffix(kind, ".apps"), ".v1") {
	case kindDeployment, "deployments", "deploy":
		workload.Kind = kindDeployment
	case kindDaemonSet, "daemonsets", "ds":
		workload.Kind = kindDaemonSet
	case kindStatefulSet, "statefulsets", "sts":
		workload.Kind = kindStatefulSet
	}
	if workload.Kind == "" || len(validation.IsDNS1123Subdomain(workload.Name)) > 0 {
		return Workload{}, fmt.Errorf("want deployment/NAME, daemonset/NAME or statefulset/NAME, got %q", text)
	}
	return workload, nil
}

// RolloutStatus is how far one workload has come.
type RolloutStatus struct {
	Workload
	// Missing says what is still to happen; it is empty once the current
	// generation has rolled out.
	Missing string
	stuck   bool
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

func (n podCounts) status(kind string, object metav1.Object) RolloutStatus {
	status := RolloutStatus{Workload: Workload{kind, object.GetName()}}
	switch {
	case object.GetDeletionTimestamp() != nil:
		status.Missing = "it is being deleted"
	case n.observedGeneration < object.GetGeneration():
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

func deploymentStatus(d *appsv1.Deployment) RolloutStatus {
	wanted := replicasOf(d.Spec.Replicas)
	counts := podCounts{
		observedGeneration: d.Status.ObservedGeneration, wanted: wanted, toUpdate: wanted,
		existing: d.Status.Replicas, updated: d.Status.UpdatedReplicas, available: d.Status.AvailableReplicas,
	}
	if d.Spec.Paused {
		counts.hint = "; it is paused"
	}
	status := counts.status(kindDeployment, d)
	if status.Missing == "" || d.Status.ObservedGeneration < d.Generation {
		return status
	}
	for _, condition := range d.Status.Conditions {
		switch {
		case condition.Type == appsv1.DeploymentProgressing && condition.Reason == "ProgressDeadlineExceeded":
			status.stuck = true
		case condition.Type == appsv1.DeploymentReplicaFailure:
			status.Missing += "; " + condition.Message
		}
	}
	return status
}

func daemonSetStatus(d *appsv1.DaemonSet) RolloutStatus {
	wanted := d.Status.DesiredNumberScheduled
	counts := podCounts{
		observedGeneration: d.Status.ObservedGeneration, wanted: wanted, toUpdate: wanted,
		existing: d.Status.CurrentNumberScheduled, updated: d.Status.UpdatedNumberScheduled, available: d.Status.NumberAvailable,
	}
	if d.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType {
		counts.hint = onDeleteHint
	}
	return counts.status(kindDaemonSet, d)
}

func statefulSetStatus(s *appsv1.StatefulSet) RolloutStatus {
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
	return counts.status(kindStatefulSet, s)
}
