package node

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"saltbridge/saltbridge/kube"
)

// The functions in this file look at many nodes, with requests whose number does not depend on how many.

// Labels returns the node's labels.
func (n Node) Labels() map[string]string { return n.object.Labels }

// Annotations returns the node's annotations.
func (n Node) Annotations() map[string]string { return n.object.Annotations }

// BootID returns that of the boot from which the kubelet last reported.
func (n Node) BootID() string { return n.object.Status.NodeInfo.BootID }

// Addresses returns the node's addresses and host names.
func (n Node) Addresses() []string {
	addresses := []string{}
	for _, address := range n.object.Status.Addresses {
		addresses = append(addresses, address.Address)
	}
	return addresses
}

// PodsByNode returns the pods that match. An empty namespace stands for all.
func PodsByNode(ctx context.Context, c *kube.Client, namespace, selector string) (map[string][]*corev1.Pod, error) {
	pods, err := listPods(ctx, c, namespace, selector)
	byNode := map[string][]*corev1.Pod{}
	for _, pod := range pods {
		byNode[pod.Spec.NodeName] = append(byNode[pod.Spec.NodeName], pod)
	}
	delete(byNode, "")
	return byNode, err
}

func listPods(ctx context.Context, c *kube.Client, namespace, selector string) (pods []*corev1.Pod, err error) {
	list, err := kube.Fetch(ctx, c, func() (*corev1.PodList, error) {
		return c.API.Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list the pods: %w", err)
	}
	for i := range list.Items {
		pods = append(pods, &list.Items[i])
	}
	return pods, nil
}

// Unfinished names the pods that may still run.
func Unfinished(pods []*corev1.Pod) (names []string) {
	for _, pod := range pods {
		if !hasFinished(pod) {
			names = append(names, kube.KeyOf(pod))
		}
	}
	return names
}

// Budget is the state of a disruption budget.
type Budget struct {
	// Allowed is how many of its pods may be evicted now.
	Allowed int32 `json:"allowed"`
	// Whole says that none of its pods is missing.
	Whole bool `json:"whole"`
}

// Budgets counts for each node the pods that a drain would ask each budget for.
// It returns those budgets too. They are named "namespace/name".
func Budgets(ctx context.Context, c *kube.Client, nodes []string) (map[string]map[string]int, map[string]Budget, error) {
	counts, budgets := map[string]map[string]int{}, map[string]Budget{}
	list, err := kube.Fetch(ctx, c, func() (*policyv1.PodDisruptionBudgetList, error) {
		return c.API.PodDisruptionBudgets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	})
	// Servers before 1.21 lack this API. Their budgets still hold each eviction.
	if apierrors.IsNotFound(err) || err == nil && len(list.Items) == 0 {
		return counts, budgets, nil
	} else if err != nil {
		return nil, nil, fmt.Errorf("cannot list the disruption budgets: %w", err)
	}
	pods, err := PodsByNode(ctx, c, metav1.NamespaceAll, "")
	if err != nil {
		return nil, nil, err
	}
	evictable := map[string][]*corev1.Pod{}
	anyPod := DrainOptions{Force: true, IgnoreDaemonSets: true, DeleteEmptyDirData: true}
	for _, node := range nodes {
		counts[node] = map[string]int{}
		for _, pod := range pods[node] {
			if anyPod.judge(pod, false).stays == "" && pod.DeletionTimestamp == nil && !hasFinished(pod) {
				evictable[pod.Namespace] = append(evictable[pod.Namespace], pod)
			}
		}
	}
	for _, budget := range list.Items {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err != nil {
			continue // The API server passes over it too.
		}
		for _, pod := range evictable[budget.Namespace] {
			if selector.Matches(labels.Set(pod.Labels)) {
				counts[pod.Spec.NodeName][kube.KeyOf(&budget)]++
				budgets[kube.KeyOf(&budget)] = stateOf(&budget)
			}
		}
	}
	return counts, budgets, nil
}

func stateOf(budget *policyv1.PodDisruptionBudget) Budget {
	status := budget.Status
	if status.ObservedGeneration < budget.Generation {
		return Budget{}
	}
	return Budget{Allowed: status.DisruptionsAllowed, Whole: status.CurrentHealthy >= status.ExpectedPods}
}

// DrainCheck is what the drain of one node would do. Refusal is nil if it would begin.
type DrainCheck struct {
	DrainSurvey
	Refusal error
}

// CheckDrains is SurveyDrain for many nodes.
func CheckDrains(ctx context.Context, c *kube.Client, nodes []string, options DrainOptions) (map[string]DrainCheck, error) {
	pods, err := PodsByNode(ctx, c, metav1.NamespaceAll, options.PodSelector)
	if err != nil {
		return nil, err
	}
	checks, orphans := map[string]DrainCheck{}, orphanage{}
	for _, node := range nodes {
		survey, refused, err := options.sort(ctx, c, pods[node], orphans)
		if err != nil {
			return nil, err
		}
		checks[node] = DrainCheck{survey, refused.err()}
	}
	return checks, nil
}
