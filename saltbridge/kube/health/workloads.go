package health

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"saltbridge/saltbridge/check"
)

// workload is a Deployment, a StatefulSet or a DaemonSet.
type workload struct {
	kind string
	metav1.ObjectMeta
	selector          *metav1.LabelSelector
	observed          int64
	wanted, available int32
}

func (l *look) checkWorkloads(ctx context.Context) check.Finding {
	namespaces := l.Namespaces
	if slices.Contains(namespaces, "*") {
		namespaces = []string{metav1.NamespaceAll}
	}
	var all []workload
	for _, namespace := range namespaces {
		found, err := l.listWorkloads(ctx, namespace, "")
		if err == nil && len(found) == 0 && namespace != metav1.NamespaceAll {
			// A mistyped namespace must not pass for a healthy one.
			_, err = l.Client.API.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{})
		}
		if err != nil {
			return cannotList(ctx, "workloads", err)
		}
		all = append(all, found...)
	}
	if len(all) == 0 {
		return check.Skip("there is no Deployment, StatefulSet or DaemonSet to check")
	}
	return l.judgeWorkloads(ctx, all, "workloads are available")
}

func (l *look) checkCalico(ctx context.Context) check.Finding {
	all, err := l.listWorkloads(ctx, metav1.NamespaceAll, "k8s-app in (calico-node,calico-typha,calico-kube-controllers)")
	if err != nil {
		return cannotList(ctx, "workloads of Calico", err)
	}
	if len(all) == 0 {
		return check.Skip("Calico does not run as pods of this cluster")
	}
	return l.judgeWorkloads(ctx, all, "workloads of Calico are available")
}

func (l *look) listWorkloads(ctx context.Context, namespace, selector string) (all []workload, err error) {
	apps, options := l.Client.API.AppsV1(), metav1.ListOptions{LabelSelector: selector}
	deployments, err := apps.Deployments(namespace).List(ctx, options)
	if err != nil {
		return nil, err
	}
	for _, w := range deployments.Items {
		wanted := ptr.Deref(w.Spec.Replicas, 1)
		all = append(all, workload{"deployment", w.ObjectMeta, w.Spec.Selector, w.Status.ObservedGeneration, wanted, w.Status.AvailableReplicas})
	}
	statefulSets, err := apps.StatefulSets(namespace).List(ctx, options)
	if err != nil {
		return nil, err
	}
	for _, w := range statefulSets.Items {
		wanted := ptr.Deref(w.Spec.Replicas, 1)
		all = append(all, workload{"statefulset", w.ObjectMeta, w.Spec.Selector, w.Status.ObservedGeneration, wanted, w.Status.ReadyReplicas})
	}
	daemonSets, err := apps.DaemonSets(namespace).List(ctx, options)
	if err != nil {
		return nil, err
	}
	for _, w := range daemonSets.Items {
		wanted := w.Status.DesiredNumberScheduled
		all = append(all, workload{"daemonset", w.ObjectMeta, w.Spec.Selector, w.Status.ObservedGeneration, wanted, w.Status.NumberAvailable})
	}
	return all, nil
}

func (l *look) judgeWorkloads(ctx context.Context, all []workload, well string) check.Finding {
	tally := newTally()
	var excused shared[corev1.Pod]
	for _, w := range all {
		name := w.Namespace + "/" + w.kind + "/" + w.Name
		tolerated := l.tolerates(name, w.Name, w.kind+"/"+w.Name, w.Namespace+"/"+w.Name)
		switch {
		case w.observed < w.Generation:
			tally.add(name, "has a change that its controller has not seen", tolerated)
		case w.available >= w.wanted:
			tally.add(name, "", false)
		default:
			pods, err := excused.get(func() ([]corev1.Pod, error) { return l.downOnToleratedNodes(ctx) })
			if err != nil {
				return cannotList(ctx, "pods of the tolerated nodes", err)
			}
			// A workload that is down altogether is not excused by its nodes.
			explained := w.available > 0 && w.available+w.count(pods) >= w.wanted
			tally.add(name, fmt.Sprintf("has %d of %d pods available", w.available, w.wanted), tolerated || explained)
		}
	}
	return tally.finding(well)
}

// downOnToleratedNodes makes one request for each tolerated node.
func (l *look) downOnToleratedNodes(ctx context.Context) (down []corev1.Pod, err error) {
	if len(l.Tolerate) == 0 {
		return nil, nil
	}
	nodes, err := l.listNodes(ctx)
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		if !l.tolerates(node.Name) {
			continue
		}
		pods, err := l.Client.API.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name})
		if err != nil {
			return nil, err
		}
		down = append(down, slices.DeleteFunc(pods.Items, isReady)...)
	}
	return down, nil
}

// count says how many of the workload's places the pods hold. A Deployment
// replaces a pod as soon as that is deleted or has ended.
func (w workload) count(pods []corev1.Pod) (count int32) {
	selector, err := metav1.LabelSelectorAsSelector(w.selector)
	if err != nil {
		return 0
	}
	for _, pod := range pods {
		replaced := w.kind == "deployment" && (pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed)
		if pod.Namespace == w.Namespace && selector.Matches(labels.Set(pod.Labels)) && !replaced {
			count++
		}
	}
	return count
}
