package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/kube"

	"k8s.io/apimachinery/pkg/api/equality"
)

// ErrNone says that a namespace has no workload, and that none has come.
var ErrNone = errors.New("found no Deployment, DaemonSet or StatefulSet")

// Rollouts says what to wait for in one namespace: the named workloads, or
// without names all that match the label selector.
type Rollouts struct {
	Namespace string
	Workloads []Workload
	Selector  string
	// Image, if set, is what each workload must run.
	Image Image
	// ExpectChange says that a change may be on its way to the API server.
	ExpectChange bool
	// ChangeTimeout is how long a change that may never come is waited for.
	ChangeTimeout time.Duration
}

// Report is the state of a wait.
type Report struct {
	Statuses []Status
	// Pending says what is still awaited. The wait is over when it is empty.
	Pending []string
	// Absent is the part of Pending that does not exist.
	Absent []string
	// WholeNamespace says that the statuses are those of all its workloads.
	WholeNamespace bool
	// Unchanged lists the workloads for which an expected change did not come.
	Unchanged []string
}

// Wait is one wait. Its clocks start at its first look at the workloads.
type Wait struct {
	client *kube.Client
	which  Rollouts

	// original is nil until the first look, and then has each spec as it was.
	original map[Workload]any
	// changesDue is when ChangeTimeout runs out.
	changesDue time.Time
	stalls     stalls
}

// NewWait sends no request.
func NewWait(c *kube.Client, which Rollouts) *Wait {
	return &Wait{client: c, which: which}
}

// Survey reports how things stand, and does not wait.
func (w *Wait) Survey(ctx context.Context) (Report, error) {
	return w.follow(ctx, func(Report) bool { return true })
}

// Await returns when all the workloads have rolled out, or one is stuck. With
// an error it still reports what it saw last.
func (w *Wait) Await(ctx context.Context, progress func(Report)) (Report, error) {
	return w.follow(ctx, func(report Report) bool {
		if len(report.Pending) > 0 {
			progress(report)
		}
		return len(report.Pending) == 0
	})
}

func (w *Wait) follow(ctx context.Context, enough func(Report) bool) (report Report, err error) {
	watch := watchWorkloads(ctx, w.client, w.which.Namespace, w.which.Selector, w.which.sources())
	defer watch.stop()
	// Besides a change, the end of a wait for one or of a stall may decide.
	clock := time.NewTicker(kube.RetryInterval)
	defer clock.Stop()
	for err == nil {
		select {
		case err = <-watch.failed:
			err = kube.WithRemainder(err, "unfinished", report.Pending)
			continue
		case <-watch.changed:
		case <-clock.C:
		}
		seen, complete := watch.latest()
		if !complete {
			continue
		}
		if report, err = w.judge(ctx, seen, time.Now()); err == nil && enough(report) {
			return report, nil
		}
	}
	return report, fmt.Errorf("cannot see the rollout finish in namespace %s: %w", w.which.Namespace, err)
}

// sources lists the watches that the wait needs.
func (r Rollouts) sources() []Workload {
	named := r.Workloads
	if len(named) == 0 {
		named = []Workload{{}}
	}
	var sources []Workload
	for _, workload := range named {
		for _, kind := range workloadKinds {
			source := Workload{Kind: kind, Name: workload.Name}
			if cmp.Or(workload.Kind, kind) == kind && !slices.Contains(sources, source) {
				sources = append(sources, source)
			}
		}
	}
	return sources
}

func (w *Wait) judge(ctx context.Context, seen []Status, now time.Time) (Report, error) {
	if w.original == nil {
		w.begin(ctx, seen, now)
	}
	changesMayCome := now.Before(w.changesDue)
	report := w.which.choose(seen)
	if report.WholeNamespace && len(report.Statuses) == 0 && !changesMayCome {
		return report, ErrNone
	}
	report.Pending = slices.Clone(report.Absent)
	var stuck error
	for i := range report.Statuses {
		status := &report.Statuses[i]
		unchanged := w.which.ExpectChange && equality.Semantic.DeepEqual(w.original[status.Workload], status.spec)
		switch {
		case !w.which.Image.isAmong(imagesOf(status.Pod)):
			status.Missing = fmt.Sprintf("it has the image %s, not %s", strings.Join(imagesOf(status.Pod), " and "), w.which.Image)
			status.stalled = nil
		case unchanged && changesMayCome:
			status.Missing = "a watch has fired, and no new generation has come yet"
			status.stalled = nil
		case unchanged:
			report.Unchanged = append(report.Unchanged, status.String())
		}
		if w.stalls.isFinal(ctx, w.client, *status, now) {
			stuck = fmt.Errorf("%s (%s): %w", status.Workload, status.Missing, ErrStuck)
		} else if status.stalled != nil {
			status.Missing += "; its controller says that " + ErrStuck.Error()
		}
		if status.Missing != "" {
			report.Pending = append(report.Pending, fmt.Sprintf("%s (%s)", status.Workload, status.Missing))
		}
	}
	return report, stuck
}

func (w *Wait) begin(ctx context.Context, seen []Status, now time.Time) {
	w.original, w.stalls = map[Workload]any{}, stalls{}
	for _, status := range seen {
		w.original[status.Workload] = status.spec
	}
	// A change that never comes must not make the call time out.
	timeout := w.which.ChangeTimeout
	if deadline, limited := ctx.Deadline(); limited {
		timeout = min(timeout, deadline.Sub(now)/2)
	}
	w.changesDue = now.Add(timeout)
}

// choose picks the workloads that are meant, and names those that are absent.
func (r Rollouts) choose(seen []Status) Report {
	var report Report
	for _, named := range r.Workloads {
		if !slices.ContainsFunc(seen, func(status Status) bool { return named.means(status.Workload) }) {
			report.Absent = append(report.Absent, named.describe()+" (it does not exist)")
		}
	}
	if len(r.Workloads) > 0 {
		for _, status := range seen {
			if slices.ContainsFunc(r.Workloads, func(named Workload) bool { return named.means(status.Workload) }) {
				report.Statuses = append(report.Statuses, status)
			}
		}
		return report
	}
	report = Report{Statuses: seen, WholeNamespace: r.Selector == ""}
	switch {
	case len(seen) > 0:
	case r.Selector != "":
		report.Absent = []string{fmt.Sprintf("a workload with the labels %q (none exists)", r.Selector)}
	default:
		report.Absent = []string{"any workload (none exists)"}
	}
	return report
}
