package health

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"saltbridge/saltbridge/calico/release"
	"saltbridge/saltbridge/check"
	"saltbridge/saltbridge/kube/workload"
)

func (l *look) checkWorkloads(ctx context.Context) check.Finding {
	namespaces := l.Namespaces
	if slices.Contains(namespaces, "*") {
		namespaces = []string{metav1.NamespaceAll}
	}
	var all []workload.Status
	for _, namespace := range namespaces {
		found, err := workload.List(ctx, l.Client, namespace)
		if err == nil && len(found) == 0 && namespace != metav1.NamespaceAll {
			// A mistyped namespace must not pass for a healthy one.
			_, err = l.Client.API.Namespaces().Get(ctx, namespace, metav1.GetOptions{})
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
	all, err := release.Workloads(ctx, l.Client)
	if err != nil {
		return cannotList(ctx, "workloads of Calico", err)
	}
	if len(all) == 0 {
		return check.Skip("Calico does not run as pods of this cluster")
	}
	return l.judgeWorkloads(ctx, all, "workloads of Calico are available")
}

func (l *look) judgeWorkloads(ctx context.Context, all []workload.Status, well string) check.Finding {
	tally := newTally()
	var excused shared[corev1.Pod]
	for _, w := range all {
		name := w.Path()
		tolerated := l.tolerates(name, w.Name, w.String(), w.Namespace+"/"+w.Name)
		switch {
		case w.Unseen:
			tally.add(name, "has a change that its controller has not seen", tolerated)
		case w.Available >= w.Wanted:
			tally.add(name, "", false)
		default:
			pods, err := excused.get(func() ([]corev1.Pod, error) { return l.downOnToleratedNodes(ctx) })
			if err != nil {
				return cannotList(ctx, "pods of the tolerated nodes", err)
			}
			// A workload that is down altogether is not excused by its nodes.
			explained := w.Available > 0 && w.Available+w.PlacesHeldBy(pods) >= w.Wanted
			tally.add(name, fmt.Sprintf("has %d of %d pods available", w.Available, w.Wanted), tolerated || explained)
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
		pods, err := l.Client.API.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name})
		if err != nil {
			return nil, err
		}
		down = append(down, slices.DeleteFunc(pods.Items, isReady)...)
	}
	return down, nil
}
