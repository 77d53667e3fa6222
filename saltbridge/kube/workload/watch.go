package workload

import (
	"context"
	"slices"
	"sync"

	"saltbridge/saltbridge/kube"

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
	seen [][]Status
}

// watchWorkloads starts a watch for each source: one workload, or without a
// name all of a kind that match the selector.
func watchWorkloads(ctx context.Context, c *kube.Client, namespace, selector string, sources []Workload) *workloadWatch {
	ctx, cancel := context.WithCancel(ctx)
	w := &workloadWatch{
		changed: make(chan struct{}, 1),
		failed:  make(chan error, len(sources)),
		cancel:  cancel,
		seen:    make([][]Status, len(sources)),
	}
	for i, source := range sources {
		match := metav1.ListOptions{LabelSelector: selector}
		if source.Name != "" {
			match = kube.ByName(source.Name)
		}
		w.workers.Go(func() {
			w.failed <- watchKind(ctx, c, source.Kind, namespace, match, func(seen []Status) { w.note(i, seen) })
		})
	}
	return w
}

func (w *workloadWatch) note(source int, seen []Status) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen[source] = seen
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// latest returns all the workloads, once every watch has listed its own.
func (w *workloadWatch) latest() (statuses []Status, complete bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	unlisted := slices.ContainsFunc(w.seen, func(seen []Status) bool { return seen == nil })
	return slices.Concat(w.seen...), !unlisted
}

func (w *workloadWatch) stop() {
	w.cancel()
	w.workers.Wait()
}

func watchKind(ctx context.Context, c *kube.Client, kind, namespace string, match metav1.ListOptions, see func([]Status)) error {
	switch kind {
	case kindDaemonSet:
		return watchStatuses(ctx, c, c.API.DaemonSets(namespace), match, daemonSetStatus, see)
	case kindDeployment:
		return watchStatuses(ctx, c, c.API.Deployments(namespace), match, deploymentStatus, see)
	default:
		return watchStatuses(ctx, c, c.API.StatefulSets(namespace), match, statefulSetStatus, see)
	}
}

func watchStatuses[T metav1.Object, L runtime.Object](
	ctx context.Context, c *kube.Client, resource kube.Watchable[L], match metav1.ListOptions,
	statusOf func(T) Status, see func([]Status),
) error {
	return kube.Await(ctx, c, resource, match, func(objects []T) (bool, error) {
		statuses := make([]Status, len(objects))
		for i, object := range objects {
			statuses[i] = statusOf(object)
		}
		see(statuses)
		return false, nil
	})
}
