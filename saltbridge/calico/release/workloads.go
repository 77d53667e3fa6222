// Package release finds which release of Calico 3 a cluster runs in pods, says
// whether it may go to another, and tells when it has.
package release

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/workload"
)

// The names of containers, which the manifests, Canal and the operator agree on.
const (
	nodeContainer     = "calico-node"
	operatorContainer = "tigera-operator"
)

// Workloads lists those that the network needs, in whichever namespace. The DaemonSet
// is known by its container, since the operator gives it no label, and Canal another name.
func Workloads(ctx context.Context, client *kube.Client) ([]workload.Status, error) {
	return listWorkloads(ctx, client, networkApps)
}

// The values of the label k8s-app. Pods have their network without the extras, but an upgrade replaces those too.
const (
	networkApps = "calico-typha,calico-kube-controllers,tigera-operator"
	extraApps   = "calico-apiserver,goldmane,whisker"
)

func listWorkloads(ctx context.Context, client *kube.Client, apps string) ([]workload.Status, error) {
	daemonSets, err := workload.ListDaemonSets(ctx, client, metav1.NamespaceAll)
	if err != nil {
		return nil, err
	}
	daemonSets = slices.DeleteFunc(daemonSets, func(found workload.Status) bool {
		return imageOf(found.Pod, nodeContainer) == ""
	})
	deployments, err := workload.ListDeployments(ctx, client, metav1.NamespaceAll, "k8s-app in ("+apps+")")
	return slices.Concat(daemonSets, deployments), err
}

// imageOf is empty if the pod has no such container.
func imageOf(pod corev1.PodSpec, name string) string {
	for _, container := range pod.Containers {
		if container.Name == name {
			return container.Image
		}
	}
	return ""
}
