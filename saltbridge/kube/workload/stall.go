package workload

import (
	"bytes"
	"context"
	"errors"
	"regexp"
	"slices"
	"time"

	"saltbridge/saltbridge/kube"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ErrStuck says that a Deployment has passed its progress deadline.
var ErrStuck = errors.New("it has exceeded its progress deadline")

// stallGrace lets pods start whose obstacle was removed just before the wait,
// such as a missing ConfigMap. Nothing in the Deployment shows such a repair.
const stallGrace = 10 * time.Second

var stalledReplicaSetPattern = regexp.MustCompile(`^ReplicaSet "([^"]+)"`)

// stalls notes the Deployments that have the condition ProgressDeadlineExceeded.
// Their controller clears it only when it sees progress, so it outlives a
// rollback or a repair.
type stalls map[Workload]stall

type stall struct {
	generation int64
	final      time.Time
}

// isFinal reports whether the workload has been stalled for long enough to give up.
func (s stalls) isFinal(ctx context.Context, c *kube.Client, status Status, now time.Time) bool {
	deployment := status.stalled
	if deployment == nil {
		delete(s, status.Workload)
		return false
	}
	known, found := s[status.Workload]
	if !found || known.generation != deployment.Generation {
		patience := stallGrace
		// The new spec gets the time that the controller gives any rollout.
		if seconds := deployment.Spec.ProgressDeadlineSeconds; seconds != nil && (found || stallPredatesSpec(ctx, c, deployment)) {
			patience = max(patience, time.Duration(*seconds)*time.Second)
		}
		known = stall{generation: deployment.Generation, final: now.Add(patience)}
		s[status.Workload] = known
	}
	return !now.Before(known.final)
}

// stallPredatesSpec reports whether the condition may be about an earlier spec.
func stallPredatesSpec(ctx context.Context, c *kube.Client, deployment *appsv1.Deployment) bool {
	condition := stallCondition(deployment)
	if slices.ContainsFunc(deployment.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Time != nil && entry.Time.After(condition.LastUpdateTime.Time) && managesSpec(entry)
	}) {
		return true
	}
	// A change that only removes fields leaves no time behind, but the condition
	// goes on naming the ReplicaSet that failed.
	match := stalledReplicaSetPattern.FindStringSubmatch(condition.Message)
	if match == nil {
		return true
	}
	failed, err := c.API.ReplicaSets(deployment.Namespace).Get(ctx, match[1], metav1.GetOptions{})
	if err != nil {
		return true
	}
	delete(failed.Spec.Template.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
	return !equality.Semantic.DeepEqual(failed.Spec.Template, deployment.Spec.Template)
}

func managesSpec(entry metav1.ManagedFieldsEntry) bool {
	if entry.FieldsV1 == nil {
		return false
	}
	fields, err := entry.FieldsV1.MarshalJSON()
	return err == nil && bytes.Contains(fields, []byte(`"f:spec"`))
}

// stallCondition returns nil unless the Deployment has passed its deadline.
func stallCondition(deployment *appsv1.Deployment) *appsv1.DeploymentCondition {
	for _, condition := range deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentProgressing && condition.Reason == "ProgressDeadlineExceeded" {
			return &condition
		}
	}
	return nil
}
