package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/definition"
	"saltbridge/saltbridge/kube/resource"
)

// cacheDelay is how long the server may refuse an object because its caches
// lack what the set has just written, such as a new schema or a service account.
const cacheDelay = 10 * time.Second

// run is one execution of a plan.
type run struct {
	*Plan
	mu   sync.Mutex
	made Changes
}

// Apply carries the plan out, and returns when the objects are ready and the
// pruned ones are gone. With an error it still returns the changes that it made.
// It may be killed at any point: the next plan goes on from there.
func (p *Plan) Apply(ctx context.Context) (Changes, error) {
	r := &run{Plan: p, made: Changes{}}
	notReady := r.converge(ctx)
	if err := cmp.Or(notReady, r.RememberRuns(ctx)); err != nil {
		return r.made, err
	}
	// Another set may have taken an object over during the wait.
	if len(r.stale) > 0 {
		if err := r.judgeStale(ctx); err != nil {
			return r.made, err
		}
	}
	// What is replaced stays until its replacement works.
	return r.made, r.prune(ctx)
}

func (r *run) converge(ctx context.Context) error {
	// The inventory comes first, so that no object is ever applied and forgotten.
	if err := r.set.updateInventory(ctx, r.unlisted, nil, r.outdatedRuns()); err != nil {
		return err
	}
	for stage := range stageCount {
		steps := slices.DeleteFunc(r.stepsOf(stage), func(step *step) bool { return step.change.Action == "" })
		if len(steps) > 0 {
			r.set.Progress("applying " + Brief(namesOf(steps)))
		}
		if err := resource.Each(ctx, steps, func(step *step) error { return step.explain(r.apply(ctx, step)) }); err != nil {
			return err
		}
		if stage == containers {
			if err := r.awaitDefinitions(ctx); err != nil {
				return err
			}
		}
	}
	return r.awaitReady(ctx, r.awaited())
}

func namesOf(steps []*step) []string {
	names := make([]string, len(steps))
	for i, step := range steps {
		names[i] = step.String()
	}
	return names
}

func (r *run) apply(ctx context.Context, step *step) error {
	if isLeaving(step.live) {
		if err := r.set.awaitGone(ctx, []*removal{{id: step.ref.ID(), ref: step.ref, live: step.live}}); err != nil {
			return err
		}
		step.live = nil
	}
	if ctx.Err() != nil {
		return kube.EndedWhile(ctx.Err(), "it had not been sent")
	}
	if step.live != nil && len(kubectlManagers(step.live)) > 0 {
		if err := r.set.takeOver(ctx, step.ref); err != nil {
			return r.noteFailure(step.ref.ID(), Change{Action: Adopted}, err)
		}
		r.note(step.ref.ID(), Change{Action: Adopted})
	}
	patience := time.Now().Add(cacheDelay)
	isEarly := func(err error) bool { return step.unchecked != nil && isDenial(err) && time.Now().Before(patience) }
	var result *resource.Object
	err := soon.Retry(ctx, isEarly, func() (err error) {
		result, _, err = r.set.Client.Apply(ctx, step.ref, step.wanted, r.set.write())
		return err
	})
	if err != nil {
		return r.noteFailure(step.ref.ID(), step.change, err)
	}
	// An estimate may have seen a change where the server sees none.
	if step.live == nil || result.GetResourceVersion() != step.live.GetResourceVersion() {
		r.note(step.ref.ID(), step.change)
	}
	step.live, step.applied = result, true
	return nil
}

func isDenial(err error) bool {
	return resource.IsRefusal(err) || apierrors.IsForbidden(err) || apierrors.IsNotFound(err)
}

func (r *run) note(id resource.ID, change Change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.made[id.String()] = change
}

// noteFailure reports a write that was not plainly denied as one that may have happened.
func (r *run) noteFailure(id resource.ID, change Change, err error) error {
	if !isDenial(err) && !apierrors.IsUnauthorized(err) {
		change.Unconfirmed = true
		r.note(id, change)
	}
	return err
}

// awaitDefinitions returns when the set's kinds are served, to it and to whatever comes after it.
func (r *run) awaitDefinitions(ctx context.Context) error {
	steps := slices.DeleteFunc(r.stepsOf(containers), func(step *step) bool { return !isDefinition(step.ref.ID()) })
	if err := r.awaitReady(ctx, steps); err != nil {
		return err
	}
	return resource.Each(ctx, steps, func(step *step) error {
		if step.change.Action == "" {
			return nil
		}
		for _, version := range definition.Versions(step.wanted) {
			isVersion := func(served resource.Type) bool { return served.GroupVersionKind == version.GroupVersionKind }
			err := soon.Until(ctx, func() (bool, error) {
				served, err := r.set.Client.Discover(ctx, version.GroupVersion())
				return slices.ContainsFunc(served, isVersion), err
			})
			if err != nil {
				return kube.EndedWhile(err, fmt.Sprintf("the server does not list the kind %s in %s yet", version.Kind, version.GroupVersion()))
			}
		}
		return nil
	})
}
