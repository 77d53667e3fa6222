package pod

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"saltbridge/saltbridge/kube"
)

// longestGrace keeps a removal within the time that a clean-up may take.
const longestGrace = 30

// Remove deletes the run's Secrets and its pod, and waits until the pod is gone.
func (r *Runner) Remove(ctx context.Context) error {
	secretErr := r.removeSecrets(ctx)
	asked := int64(math.MaxInt64)
	podErr := kube.Await(ctx, r.Client, r.pods(), r.Run.match(), func(found []*corev1.Pod) (bool, error) {
		if len(found) == 0 {
			return true, nil
		}
		grace := graceFor(found[0])
		if grace >= asked {
			return false, nil
		}
		asked = grace
		deletion := metav1.DeleteOptions{GracePeriodSeconds: &grace, Preconditions: metav1.NewUIDPreconditions(string(found[0].UID))}
		return false, r.Client.Retry(ctx, func() error { return unlessGone(r.pods().Delete(ctx, r.Run.Name, deletion)) })
	})
	if podErr != nil && ctx.Err() != nil && asked != math.MaxInt64 {
		podErr = kube.EndedWhile(podErr, "it is still terminating; see to its node and its finalizers")
	}
	if podErr != nil {
		podErr = fmt.Errorf("cannot remove pod %s: %w", r.Run, podErr)
	}
	return errors.Join(podErr, secretErr)
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// graceFor is zero only when every container has ended. With any other period
// the pod stays until the kubelet confirms that it has stopped.
func graceFor(pod *corev1.Pod) int64 {
	statuses := containerStatuses(pod)
	unfinished := func(status corev1.ContainerStatus) bool { return status.State.Terminated == nil }
	if len(statuses) == len(allContainers(&pod.Spec)) && !slices.ContainsFunc(statuses, unfinished) {
		return 0
	}
	if own := pod.Spec.TerminationGracePeriodSeconds; own != nil {
		return max(1, min(*own, longestGrace))
	}
	return longestGrace
}
