package node

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"saltbridge/saltbridge/kube"
)

// AwaitDetached waits until a drained node has no persistent volume attached, but for those of the
// pods that stay. A node that restarts sooner keeps them, and their pods cannot start elsewhere.
func AwaitDetached(ctx context.Context, c *kube.Client, node string, progress func(string)) error {
	var left []string
	var kept map[string]bool
	attachments := c.API.VolumeAttachments()
	err := kube.Await(ctx, c, attachments, metav1.ListOptions{}, func(all []*storagev1.VolumeAttachment) (done bool, err error) {
		var attached []string
		for _, attachment := range all {
			if volume := attachment.Spec.Source.PersistentVolumeName; attachment.Spec.NodeName == node && volume != nil {
				attached = append(attached, *volume)
			}
		}
		if len(attached) > 0 && kept == nil {
			if kept, err = volumesInUse(ctx, c, node); err != nil {
				return false, err
			}
		}
		if left = slices.DeleteFunc(attached, func(volume string) bool { return kept[volume] }); len(left) > 0 {
			progress("the volumes " + strings.Join(left, ", ") + " to detach")
		}
		return len(left) == 0, nil
	})
	// Servers before 1.13 lack this API.
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot finish the drain of node %s: %w", node, kube.WithRemainder(err, "volumes still attached", left))
	}
	return nil
}

func volumesInUse(ctx context.Context, c *kube.Client, node string) (map[string]bool, error) {
	pods, err := kube.Fetch(ctx, c, func() (*corev1.PodList, error) {
		return c.API.Pods(metav1.NamespaceAll).List(ctx, DrainOptions{}.podsOn(node))
	})
	if err != nil {
		return nil, err
	}
	inUse := map[string]bool{}
	for _, pod := range pods.Items {
		for _, name := range claimsOf(&pod) {
			claim, err := kube.Fetch(ctx, c, func() (*corev1.PersistentVolumeClaim, error) {
				return c.API.PersistentVolumeClaims(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
			})
			if err == nil {
				inUse[claim.Spec.VolumeName] = true
			} else if !apierrors.IsNotFound(err) {
				return nil, err
			}
		}
	}
	return inUse, nil
}

func claimsOf(pod *corev1.Pod) (names []string) {
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		} else if volume.Ephemeral != nil {
			names = append(names, pod.Name+"-"+volume.Name)
		}
	}
	return names
}
