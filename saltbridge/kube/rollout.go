package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// ErrNoWorkload says that a workload does not exist, or that none matches.
var ErrNoWorkload = errors.New("found no")

// Rollouts selects workloads in one namespace: the named ones, or without
// names all that match the label selector.
type Rollouts struct {
	Namespace string
	Workloads []Workload
	Selector  string
}

// rolloutWatch is one list and watch.
type rolloutWatch struct {
	// Workload has no name when all of a kind are watched.
	Workload
	listed   bool
	statuses []RolloutStatus
}

// AwaitRollouts calls enough with the status of all the workloads, at once and
// after each change, until it returns true. It returns the last statuses. It
// fails early when there is no workload, or when one is stuck.
func (c *Client) AwaitRollouts(ctx context.Context, which Rollouts, enough func([]RolloutStatus) bool) ([]RolloutStatus, error) {
	watches := which.watches()
	running, end := context.WithCancelCause(ctx)
	defer end(nil)
	var (
		mu       sync.Mutex
		workers  sync.WaitGroup
		statuses []RolloutStatus
		failure  error
	)
	for _, watch := range watches {
		workers.Go(func() {
			err := c.watchRollouts(running, which, watch.Workload, func(seen []RolloutStatus) {
				mu.Lock()
				defer mu.Unlock()
				watch.listed, watch.statuses = true, seen
				if running.Err() != nil || slices.ContainsFunc(watches, func(w *rolloutWatch) bool { return !w.listed }) {
					return
				}
				var err error
				if statuses, err = which.gather(watches); err == nil && enough(statuses) {
					err = errFinished
				}
				if err != nil {
					failure = err
					end(err)
				}
			})
			mu.Lock()
			defer mu.Unlock()
			if failure == nil {
				failure = err
				end(err)
			}
		})
	}
	workers.Wait()
	if errors.Is(failure, errFinished) {
		return statuses, nil
	}
	if unfinished := Unfinished(statuses); len(unfinished) > 0 && ctx.Err() != nil {
		failure = fmt.Errorf("%w; unfinished: %s", failure, strings.Join(unfinished, "; "))
	}
	return statuses, fmt.Errorf("cannot see the rollout finish in namespace %s: %w", which.Namespace, failure)
}

// Unfinished names each workload that has not rolled out, with what is missing.
func Unfinished(statuses []RolloutStatus) []string {
	var unfinished []string
	for _, status := range statuses {
		if status.Missing != "" {
			unfinished = append(unfinished, fmt.Sprintf("%s (%s)", status.Workload, status.Missing))
		}
	}
	return unfinished
}

func (r Rollouts) watches() []*rolloutWatch {
	workloads := r.Workloads
	if len(workloads) == 0 {
		workloads = []Workload{{Kind: kindDaemonSet}, {Kind: kindDeployment}, {Kind: kindStatefulSet}}
	}
	watches := make([]*rolloutWatch, len(workloads))
	for i, workload := range workloads {
		watches[i] = &rolloutWatch{Workload: workload}
	}
	return watches
}

func (r Rollouts) gather(watches []*rolloutWatch) ([]RolloutStatus, error) {
	var statuses []RolloutStatus
	for _, watch := range watches {
		if watch.Name != "" && len(watch.statuses) == 0 {
			return nil, fmt.Errorf("%w %s", ErrNoWorkload, watch.Workload)
		}
		statuses = append(statuses, watch.statuses...)
	}
	for _, status := range statuses {
		if status.stuck {
			return statuses, fmt.Errorf("%s (%s): %w", status.Workload, status.Missing, ErrRolloutStuck)
		}
	}
	switch {
	case len(statuses) > 0:
		return statuses, nil
	case r.Selector != "":
		return nil, fmt.Errorf("%w Deployment, DaemonSet or StatefulSet with the labels %q", ErrNoWorkload, r.Selector)
	}
	return nil, fmt.Errorf("%w Deployment, DaemonSet or StatefulSet", ErrNoWorkload)
}

func (c *Client) watchRollouts(ctx context.Context, which Rollouts, workload Workload, see func([]RolloutStatus)) error {
	match := metav1.ListOptions{LabelSelector: which.Selector}
	if workload.Name != "" {
		match = byName(workload.Name)
	}
	switch apps := c.API.AppsV1(); workload.Kind {
	case kindDaemonSet:
		return watchStatuses(ctx, c, apps.DaemonSets(which.Namespace), match, daemonSetStatus, see)
	case kindDeployment:
		return watchStatuses(ctx, c, apps.Deployments(which.Namespace), match, deploymentStatus, see)
	default:
		return watchStatuses(ctx, c, apps.StatefulSets(which.Namespace), match, statefulSetStatus, see)
	}
}

func watchStatuses[T metav1.Object, L runtime.Object](ctx context.Context, c *Client, resource watchable[L], match metav1.ListOptions,
	statusOf func(T) RolloutStatus, see func([]RolloutStatus),
) error {
	return await(ctx, c, resource, match, func(objects []T) (bool, error) {
		statuses := make([]RolloutStatus, len(objects))
		for i, object := range objects {
			statuses[i] = statusOf(object)
		}
		see(statuses)
		return false, nil
	})
}
