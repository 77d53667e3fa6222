package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/ready"
	"saltbridge/saltbridge/kube/resource"
	"saltbridge/saltbridge/wait"
)

// ErrFailed says that an object can no longer become ready, as when a Job has failed.
var ErrFailed = errors.New("it will not become ready")

// awaited lists the steps whose readiness counts.
func (p *Plan) awaited() []*step {
	return slices.DeleteFunc(slices.Clone(p.steps), func(step *step) bool { return !p.awaits(step) || step.spent })
}

func (p *Plan) awaits(step *step) bool {
	return p.request.Wait && !slices.ContainsFunc(p.request.SkipWait, step.isNamedBy)
}

// Unawaited counts the objects whose readiness is not checked.
func (p *Plan) Unawaited() int { return len(slices.DeleteFunc(slices.Clone(p.steps), p.awaits)) }

// isNamedBy takes "kind", "kind/name", or the name that results give the object.
func (s *step) isNamedBy(pattern string) bool {
	kind, name, hasName := strings.Cut(pattern, "/")
	spellings := []string{s.ref.Kind, s.ref.GroupKind().String(), s.ref.Plural, s.ref.Plural + "." + s.ref.Group}
	return slices.ContainsFunc(spellings, func(spelling string) bool { return strings.EqualFold(spelling, kind) }) &&
		(!hasName || name == s.ref.Name || name == s.ref.Namespace+"/"+s.ref.Name)
}

func (p *Plan) findUnready(ctx context.Context) (err error) {
	unchanged := slices.DeleteFunc(p.awaited(), func(step *step) bool { return step.change.Action != "" })
	_, p.Unready, err = unready(ctx, ready.NewJudge(p.set.Client), unchanged)
	return err
}

// unready judges the objects as they were last seen.
func unready(ctx context.Context, judge *ready.Judge, steps []*step) (pending []*step, reasons []string, err error) {
	for _, step := range steps {
		if step.live == nil {
			return nil, nil, fmt.Errorf("%s has been deleted, or has lost its label, so %w; apply the set again", step, ErrFailed)
		}
		verdict, err := judge.Verdict(ctx, step.ref.Type, step.live)
		switch {
		case err != nil:
			return nil, nil, fmt.Errorf("cannot tell whether %s is ready: %w", step, err)
		case verdict.Failed:
			return nil, nil, fmt.Errorf("%s has failed (%s), so %w; delete it to have it made anew", step, verdict.Missing, ErrFailed)
		case verdict.Missing != "":
			pending, reasons = append(pending, step), append(reasons, fmt.Sprintf("%s (%s)", step, verdict.Missing))
		}
	}
	return pending, reasons, nil
}

// awaitReady returns when all are ready at one look, since one may break while another is awaited.
func (p *Plan) awaitReady(ctx context.Context, steps []*step) error {
	judge := ready.NewJudge(p.set.Client)
	pending, reasons, err := unready(ctx, judge, steps)
	if err != nil || len(pending) == 0 {
		return err
	}
	err = soon.Until(ctx, func() (bool, error) {
		p.set.Progress("waiting for " + Brief(reasons))
		still, why, err := p.look(ctx, judge, pending)
		if err == nil && len(still) == 0 && len(pending) < len(steps) {
			still, why, err = p.look(ctx, judge, steps)
		}
		if err == nil {
			pending, reasons = still, why
		}
		return len(pending) == 0, err
	})
	if err != nil && wait.Ended(ctx) {
		return kube.EndedWhile(err, "not ready: "+Brief(reasons))
	}
	return err
}

func (p *Plan) look(ctx context.Context, judge *ready.Judge, steps []*step) ([]*step, []string, error) {
	lastSeen := make([]*resource.Object, len(steps))
	for i, step := range steps {
		lastSeen[i] = step.live
	}
	if err := p.set.refresh(ctx, steps); err != nil {
		return nil, nil, err
	}
	for i, step := range steps {
		if step.live == nil && step.isJob() {
			step.live = p.finishedJob(ctx, step, lastSeen[i])
		}
	}
	return unready(ctx, judge, steps)
}

// finishedJob finds how a Job ended that its ttlSecondsAfterFinished has removed
// between two looks. It returns nil for one that had not ended.
func (p *Plan) finishedJob(ctx context.Context, step *step, lastSeen *resource.Object) *resource.Object {
	job := lastSeen
	if !ready.HasEnded(job) {
		job = p.set.Client.LastState(ctx, step.ref, lastSeen.GetResourceVersion())
	}
	if job == nil || !ready.HasEnded(job) {
		return nil
	}
	return job
}
