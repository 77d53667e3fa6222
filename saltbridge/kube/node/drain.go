package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"saltbridge/saltbridge/kube"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"saltbridge/saltbridge/wait"
)

// mostArrivals is how many new pods of one controller a drain evicts before it
// concludes that the controller bypasses the scheduler.
const mostArrivals = 10

// errFinished ends the goroutines of a wait that has succeeded.
var errFinished = errors.New("finished")

var errUncordoned = errors.New("someone uncordoned it during the drain")

// DrainReport is the state of a drain. Pods are named "namespace/name".
type DrainReport struct {
	// Evicted pods have been told to stop, and may not be gone yet.
	Evicted []string
	// Left names each pod that is still awaited, with the reason.
	Left []string
	// Gone counts the pods that are awaited no longer.
	Gone int
	// Staying gives the reason for each pod that is left on the node.
	Staying map[string]string
}

// drain is one run of Drain. The watch, the evictions and the timers each take
// mu, note what they have learned, and call review.
type drain struct {
	evictor
	node     string
	progress func(DrainReport)
	end      context.CancelCauseFunc
	workers  sync.WaitGroup

	mu       sync.Mutex
	listed   bool
	present  []*drainedPod
	known    map[types.UID]*drainedPod
	arrivals map[types.UID]int
	report   DrainReport
}

type drainedPod struct {
	*corev1.Pod
	orphaned, arrived bool
	// alarm is the latest moment for which a review was scheduled.
	alarm time.Time
	// stopEvicting is nil until the eviction has begun.
	stopEvicting context.CancelFunc
	evicted      bool
	obstacle     string
}

// Drain evicts the pods of a cordoned node and returns when they are gone. It
// stops when the cordon is lifted. With an error it still reports what it did.
func Drain(ctx context.Context, c *kube.Client, node string, options DrainOptions, progress func(DrainReport)) (DrainReport, error) {
	evictor, err := newEvictor(ctx, c, options)
	if err != nil {
		return DrainReport{}, err
	}
	running, end := context.WithCancelCause(ctx)
	d := &drain{
		evictor: evictor, node: node, progress: progress, end: end,
		known: map[types.UID]*drainedPod{}, arrivals: map[types.UID]int{},
	}
	d.workers.Go(func() { d.watchCordon(running) })
	err = kube.Await(running, c, c.API.Pods(metav1.NamespaceAll), options.podsOn(node), func(pods []*corev1.Pod) (bool, error) {
		return false, d.observe(running, pods)
	})
	end(err)
	d.workers.Wait()
	if cause := context.Cause(running); errors.Is(cause, errFinished) {
		err = d.confirmCordon(ctx)
	} else if ctx.Err() == nil {
		err = cause
	}
	if err == nil {
		return d.report, nil
	}
	return d.report, fmt.Errorf("cannot drain node %s: %w", node, kube.WithRemainder(err, "still there", d.report.Left))
}

// watchCordon gives up quietly for a user who may not list nodes, whose drain
// has confirmCordon alone.
func (d *drain) watchCordon(ctx context.Context) {
	err := kube.Await(ctx, d.client, d.client.API.Nodes(), kube.ByName(d.node), func(nodes []*corev1.Node) (bool, error) {
		return len(nodes) == 1 && !nodes[0].Spec.Unschedulable, nil
	})
	if err == nil {
		d.end(errUncordoned)
	}
}

func (d *drain) confirmCordon(ctx context.Context) error {
	node, err := Read(ctx, d.client, d.node)
	if err == nil && !node.Cordoned {
		return errUncordoned
	}
	return err
}

func (d *drain) observe(ctx context.Context, pods []*corev1.Pod) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	present := make([]*drainedPod, len(pods))
	for i, pod := range pods {
		if d.known[pod.UID] == nil {
			orphaned, err := isOrphaned(ctx, d.client, pod)
			if err != nil {
				return err
			}
			d.known[pod.UID] = &drainedPod{orphaned: orphaned, arrived: d.listed}
		}
		present[i] = d.known[pod.UID]
		present[i].Pod = pod
	}
	for _, pod := range d.present {
		if pod.stopEvicting == nil {
			continue
		}
		// The watch may be ahead of the answer to an eviction. The request is
		// left to finish while the pod exists: the server deletes in two steps.
		gone := !slices.Contains(present, pod)
		pod.evicted = pod.evicted || gone || !d.options.needsEviction(pod.Pod)
		if gone {
			pod.stopEvicting()
		}
	}
	d.present, d.listed = present, true
	d.review(ctx)
	return nil
}

// review starts what is due, reports, and ends the drain when it can.
func (d *drain) review(ctx context.Context) {
	report, refused := DrainReport{Staying: map[string]string{}}, refusals{}
	var awaited []*drainedPod
	for _, pod := range d.present {
		switch verdict := d.judge(pod); {
		case verdict.refusal != "":
			refused[verdict.refusal] = append(refused[verdict.refusal], kube.KeyOf(pod))
		case verdict.stays != "":
			report.Staying[kube.KeyOf(pod)] = verdict.stays
		default:
			awaited = append(awaited, pod)
			report.Left = append(report.Left, fmt.Sprintf("%s (%s)", kube.KeyOf(pod), pod.whyLeft()))
		}
	}
	for _, pod := range d.known {
		if pod.evicted {
			report.Evicted = append(report.Evicted, kube.KeyOf(pod))
		}
	}
	slices.Sort(report.Evicted)
	report.Gone = len(d.known) - len(d.present)
	d.report = report
	switch {
	case ctx.Err() != nil:
	case len(refused) > 0:
		d.end(refused.err())
	case len(awaited) == 0:
		d.end(errFinished)
	default:
		for _, pod := range awaited {
			d.advance(ctx, pod)
		}
		d.progress(report)
	}
}

func (d *drain) judge(pod *drainedPod) verdict {
	verdict := d.options.judge(pod.Pod, pod.orphaned)
	if !pod.arrived || verdict.stays != "" || pod.stopEvicting != nil {
		return verdict
	}
	if toleratesCordon(pod.Pod) {
		// Evicting it would only bring the next one.
		verdict.stays, verdict.refusal = staysTolerant, ""
	} else if owner := metav1.GetControllerOf(pod); owner != nil && d.arrivals[owner.UID] >= mostArrivals {
		verdict.refusal = fmt.Sprintf("pods that %s %s keeps putting on the node in spite of the cordon (pod_selector can leave them)",
			owner.Kind, owner.Name)
	}
	return verdict
}

func (d *drain) advance(ctx context.Context, pod *drainedPod) {
	update := func(note func()) {
		d.mu.Lock()
		defer d.mu.Unlock()
		note()
		d.review(ctx)
	}
	switch object := pod.Pod; {
	case d.options.needsEviction(object) && pod.stopEvicting == nil:
		if owner := metav1.GetControllerOf(pod); owner != nil && pod.arrived {
			d.arrivals[owner.UID]++
		}
		evicting, stop := context.WithCancel(ctx)
		pod.stopEvicting = stop
		d.workers.Go(func() {
			// The pod may have come because the cordon is gone, and have
			// overtaken the news of that.
			if pod.arrived {
				if err := d.confirmCordon(ctx); err != nil {
					d.end(err)
					return
				}
			}
			err := d.evict(evicting, object, func(reason string) { update(func() { pod.obstacle = reason }) })
			if err == nil {
				update(func() { pod.evicted = true })
			} else if evicting.Err() == nil {
				d.end(fmt.Errorf("cannot evict %s: %w", kube.KeyOf(object), err))
			}
		})
	case object.DeletionTimestamp != nil && d.options.SkipWaitForDelete > 0 && !pod.alarm.Equal(d.options.givesUpAt(object)):
		pod.alarm = d.options.givesUpAt(object)
		d.workers.Go(func() {
			if wait.Pause(ctx, time.Until(d.options.givesUpAt(object))) {
				update(func() { pod.alarm = time.Time{} })
			}
		})
	}
}

func (p *drainedPod) whyLeft() string {
	switch {
	case p.DeletionTimestamp != nil && len(p.Finalizers) > 0:
		return "terminating, with the finalizers " + strings.Join(p.Finalizers, ", ")
	case p.DeletionTimestamp != nil, p.evicted:
		return "terminating"
	case p.obstacle != "":
		return p.obstacle
	}
	return "not yet evicted"
}
