package workload

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"saltbridge/saltbridge/kube"
)

// List reads all the workloads of a namespace, with one request for each kind.
func List(ctx context.Context, c *kube.Client, namespace string) ([]Status, error) {
	deployments, err := ListDeployments(ctx, c, namespace, "")
	if err != nil {
		return nil, err
	}
	daemonSets, err := ListDaemonSets(ctx, c, namespace)
	if err != nil {
		return nil, err
	}
	statefulSets, err := c.API.StatefulSets(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.Concat(deployments, daemonSets, statusesOf(statefulSets.Items, statefulSetStatus)), nil
}

// ListDeployments reads those that match a label selector.
func ListDeployments(ctx context.Context, c *kube.Client, namespace, selector string) ([]Status, error) {
	list, err := c.API.Deployments(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, err
	}
	return statusesOf(list.Items, deploymentStatus), nil
}

// ListDaemonSets reads all of a namespace.
func ListDaemonSets(ctx context.Context, c *kube.Client, namespace string) ([]Status, error) {
	list, err := c.API.DaemonSets(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return statusesOf(list.Items, daemonSetStatus), nil
}

func statusesOf[T any](objects []T, statusOf func(*T) Status) []Status {
	statuses := make([]Status, len(objects))
	for i := range objects {
		statuses[i] = statusOf(&objects[i])
	}
	return statuses
}

// Path is as in "kube-system/daemonset/calico-node".
func (s Status) Path() string { return s.Namespace + "/" + s.String() }

// PlacesHeldBy counts the pods that take one of the workload's places. A
// Deployment replaces a pod as soon as that is deleted or has ended.
func (s Status) PlacesHeldBy(pods []corev1.Pod) (count int32) {
	selector, err := metav1.LabelSelectorAsSelector(s.Selector)
	if err != nil {
		return 0
	}
	for _, pod := range pods {
		replaced := s.Kind == kindDeployment && (pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed)
		if pod.Namespace == s.Namespace && selector.Matches(labels.Set(pod.Labels)) && !replaced {
			count++
		}
	}
	return count
}
