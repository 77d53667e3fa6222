package kube

import (
	"context"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// workloadWatch follows the workloads of one wait, through several watches.
type workloadWatch struct {
	// changed has a value when latest may give something new.
	changed chan struct{}
	// failed gets the error with which each watch ends.
	failed  chan error
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu sync.Mutex
	// seen has an entry for each watch, which is nil until that has listed.
	seen [][]RolloutStatus
}

// watchWorkloads starts a watch for each source: one workload, or without a
// name all of a kind that match the selector.
func (c *Client) watchWorkloads(ctx context.Context, namespace, selector string, sources []Workload) *workloadWatch {
	ctx, cancel := context.WithCancel(ctx)
	w := &workloadWatch{
		changed: make(chan struct{}, 1),
		failed:  make(chan error, len(sources)),
		cancel:  cancel,
		seen:    make([][]RolloutStatus, len(sources)),
	}
	for i, source := range sources {
		match := metav1.ListOptions{LabelSelector: selector}
		if source.Name != "" {
			match = byName(source.Name)
		}
		w.workers.Go(func() {
			w.failed <- c.watchKind(ctx, source.Kind, namespace, match, func(seen []RolloutStatus) { w.note(i, seen) })
		})
	}
	return w
}

func (w *workloadWatch) note(source int, seen []RolloutStatus) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen[source] = seen
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// latest returns all the workloads, once every watch has listed its own.
func (w *workloadWatch) latest() (statuses []RolloutStatus, complete bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	unlisted := slices.ContainsFunc(w.seen, func(seen []RolloutStatus) bool { return seen == nil })
	return slices.Concat(w.seen...), !unlisted
}

func (w *workloadWatch) stop() {
	w.cancel()
	w.workers.Wait()
}

func (c *Client) watchKind(ctx context.Context, kind, namespace string, match metav1.ListOptions, see func([]RolloutStatus)) error {
	switch apps := c.API.AppsV1(); kind {
	case kindDaemonSet:
		return watchStatuses(ctx, c, apps.DaemonSets(namespace), match, daemonSetStatus, see)
	case kindDeployment:
		return watchStatuses(ctx, c, apps.Deployments(namespace), match, deploymentStatus, see)
	default:
		return watchStatuses(ctx, c, apps.StatefulSets(namespace), match, statefulSetStatus, see)
	}
}

func watchStatuses[T metav1.Object, L runtime.Object](ctx context.Context, c *Client, resource watchable[L], match metav1.ListOptions,
	statusOf func(T) RolloutStatus, see func([]RolloutStatus),
) error {
	return Await(ctx, c, resource, match, func(objects []T) (bool, error) {
		statuses := make([]RolloutStatus, len(objects))
		for i, object := range objects {
			statuses[i] = statusOf(object)
		}
		see(statuses)
		return false, nil
	})
}
