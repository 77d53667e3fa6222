package health

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"saltbridge/saltbridge/check"
)

func (l *look) checkNodes(ctx context.Context) check.Finding {
	nodes, err := l.listNodes(ctx)
	if err != nil {
		return cannotList(ctx, "nodes", err)
	}
	if len(nodes) == 0 {
		return check.Fail("the cluster has no node")
	}
	tally := newTally()
	for _, node := range nodes {
		tally.add(node.Name, nodeFault(node), l.tolerates(node.Name))
	}
	return tally.finding("nodes are Ready")
}

var troubles = []corev1.NodeConditionType{
	corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable,
}

func nodeFault(node corev1.Node) string {
	fault := "has never reported"
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue {
			return fmt.Sprintf("is not Ready (%s)", condition.Reason)
		} else if condition.Type == corev1.NodeReady {
			fault = ""
		}
	}
	for _, condition := range node.Status.Conditions {
		if slices.Contains(troubles, condition.Type) && condition.Status == corev1.ConditionTrue {
			return "has " + string(condition.Type)
		}
	}
	return fault
}

// elected are the components of which one copy leads, under a lease of that name.
var elected = []string{"kube-controller-manager", "kube-scheduler"}

// leaseSlack allows for the difference between two hosts' clocks.
const leaseSlack = 30 * time.Second

func (l *look) checkControlPlane(ctx context.Context) check.Finding {
	pods, err := l.listControlPods(ctx)
	if err != nil {
		return cannotList(ctx, "control plane's pods", err)
	}
	if len(pods) == 0 {
		return check.Skip("the control plane does not run as pods of this cluster")
	}
	nodes, err := l.listNodes(ctx)
	if err != nil {
		return cannotList(ctx, "nodes", err)
	}
	leases, err := l.Client.API.Leases(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})
	if err != nil {
		return cannotList(ctx, "leases", err)
	}
	tally := l.tallyComponents(pods, nodes)
	for _, lease := range leases.Items {
		if spec := lease.Spec; slices.Contains(elected, lease.Name) && spec.RenewTime != nil && spec.LeaseDurationSeconds != nil {
			fault := ""
			if time.Since(spec.RenewTime.Time) > time.Duration(*spec.LeaseDurationSeconds)*time.Second+leaseSlack {
				fault = "has no leader since " + spec.RenewTime.UTC().Format(time.RFC3339)
			}
			tally.add(lease.Name, fault, l.tolerates(lease.Name))
		}
	}
	return tally.finding("components and their leases are well")
}

// tallyComponents expects on each control node every component that any of them runs.
func (l *look) tallyComponents(pods []corev1.Pod, nodes []corev1.Node) *Tally {
	components, controlNodes, ready := map[string]bool{}, map[string]bool{}, map[[2]string]bool{}
	for _, pod := range pods {
		component := pod.Labels["component"]
		components[component], controlNodes[pod.Spec.NodeName] = true, true
		ready[[2]string{component, pod.Spec.NodeName}] = isReady(pod)
	}
	for _, node := range nodes {
		if _, labelled := node.Labels["node-role.kubernetes.io/control-plane"]; labelled {
			controlNodes[node.Name] = true
		}
	}
	tally := newTally()
	for component := range components {
		for node := range controlNodes {
			fault := ""
			if up, exists := ready[[2]string{component, node}]; !exists {
				fault = "is missing"
			} else if !up {
				fault = "is not ready"
			}
			name := component + "-" + node
			tally.add(name, fault, l.tolerates(node, name))
		}
	}
	return tally
}

func isReady(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	})
}
