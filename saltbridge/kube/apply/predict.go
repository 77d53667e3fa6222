package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"saltbridge/saltbridge/kube/fields"
	"saltbridge/saltbridge/kube/manifest"
	"saltbridge/saltbridge/kube/resource"
)

// ErrNoNamespace says that a namespace is neither in the cluster nor in the set.
var ErrNoNamespace = errors.New("a namespace does not exist")

var (
	errAwaitsSet = errors.New("it needs another object of the set")
	errMoved     = errors.New("it keeps changing")
)

// prediction finds the change of each step. Most of a converged set costs it no
// request of its own.
type prediction struct {
	*Set
	// coming is what the earlier stages create.
	coming map[resource.ID]bool
}

func (p *Plan) predict(ctx context.Context) error {
	served := slices.DeleteFunc(slices.Clone(p.steps), func(step *step) bool { return step.unserved })
	if err := p.set.refresh(ctx, served); err != nil {
		return err
	}
	r := prediction{Set: p.set, coming: map[resource.ID]bool{}}
	for stage := range stageCount {
		steps := p.stepsOf(stage)
		err := resource.Each(ctx, steps, func(step *step) error { return step.explain(r.predictStep(ctx, step)) })
		if err != nil {
			return err
		}
		for _, step := range steps {
			if step.change.Action == Created {
				r.coming[step.ref.ID()] = true
			}
		}
	}
	return nil
}

func (p *Plan) stepsOf(wanted stage) []*step {
	return slices.DeleteFunc(slices.Clone(p.steps), func(step *step) bool { return stageOf(step.ref.ID()) != wanted })
}

// refresh reads the steps' objects. One that lacks the set's label may be missed.
func (s *Set) refresh(ctx context.Context, steps []*step) error {
	refs := make([]resource.Ref, len(steps))
	for i, step := range steps {
		refs[i] = step.ref
	}
	found, err := s.Client.Find(ctx, refs, s.label())
	if err != nil {
		return fmt.Errorf("cannot read the set's objects: %w", err)
	}
	for i, step := range steps {
		step.live = found[i]
	}
	return nil
}

// explain adds to an error the object that it is about.
func (s *step) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case lacksNamespace(err):
		return fmt.Errorf("%s: %w: %s, for %s; add it to the set, or create it first", s.place, ErrNoNamespace, s.ref.Namespace, s)
	case resource.IsRefusal(err) && strings.Contains(err.Error(), "immutable"):
		return fmt.Errorf("%s: the server refuses %s: %w; give the object a new name, or delete it first", s.place, s, err)
	case resource.IsRefusal(err):
		return fmt.Errorf("%s: the server refuses %s: %w", s.place, s, err)
	}
	return fmt.Errorf("%s: cannot apply %s: %w", s.place, s, err)
}

func lacksNamespace(err error) bool {
	failure, isAnswer := errors.AsType[*apierrors.StatusError](err)
	return isAnswer && apierrors.IsNotFound(err) && failure.Status().Details != nil && failure.Status().Details.Kind == "namespaces"
}

func (s *step) definitionChanges() bool {
	return s.definedBy != nil && (s.definedBy.change.Action == Created || s.definedBy.change.Action == Updated)
}

func (r prediction) predictStep(ctx context.Context, step *step) error {
	if step.definitionChanges() {
		if err := step.schema.Check(step.wanted.Object); err != nil {
			return fmt.Errorf("%w: %w", manifest.ErrInvalid, err)
		}
	}
	switch {
	case r.coming[resource.ID{Kind: "Namespace", Name: step.ref.Namespace}]:
		step.change, step.unchecked = Change{Action: Created}, errAwaitsSet
		return r.checkElsewhere(ctx, step)
	case step.definedBy != nil && step.definedBy.change.Action == Created:
		step.change, step.unchecked = Change{Action: Created}, errAwaitsSet
		return nil
	case step.unserved:
		return r.predictNewVersion(ctx, step)
	case step.hasRun && (step.live == nil || isLeaving(step.live)):
		step.spent = true
		return nil
	case step.live != nil && !isLeaving(step.live) && r.isSettled(step):
		return nil
	}
	// A controller may write the object between its reading and the dry run.
	hasMoved := func(err error) bool { return errors.Is(err, errMoved) || apierrors.IsConflict(err) }
	err := soon.Retry(ctx, hasMoved, func() error {
		err := r.ask(ctx, step)
		if hasMoved(err) {
			step.live = nil
		}
		return err
	})
	if step.unchecked = r.excuse(step, err); step.unchecked == nil {
		return err
	}
	if step.live, err = r.Client.Get(ctx, step.ref); err == nil {
		step.change = r.estimate(step)
	}
	return err
}

func isLeaving(object *resource.Object) bool {
	return object != nil && object.GetDeletionTimestamp() != nil
}

func (r prediction) isSettled(step *step) bool {
	ours, _ := r.owners(step.live)
	return len(kubectlManagers(step.live)) == 0 && fields.Settled(ownable(step.wanted), step.live.Object, ours)
}

// ownable leaves out an object's identity, which has no owner.
func ownable(object *resource.Object) map[string]any {
	body := maps.Clone(object.Object)
	metadata := maps.Clone(body["metadata"].(map[string]any))
	delete(metadata, "name")
	delete(metadata, "namespace")
	delete(body, "apiVersion")
	delete(body, "kind")
	body["metadata"] = metadata
	return body
}

// ask has the server make a dry run of the step.
func (r prediction) ask(ctx context.Context, step *step) error {
	predicted, created, refusal := r.Client.Apply(ctx, step.ref, step.wanted, r.dryRun())
	if refusal != nil && !resource.IsRefusal(refusal) {
		return refusal
	}
	if !created && step.live == nil {
		var err error
		if step.live, err = r.Client.Get(ctx, step.ref); err != nil {
			return err
		}
	}
	switch {
	case created:
		step.live, step.change = nil, Change{Action: Created}
		return nil
	case isLeaving(step.live):
		step.change = Change{Action: Created}
		return nil
	case step.live != nil && len(kubectlManagers(step.live)) > 0:
		return r.askAboutTakeOver(ctx, step, refusal)
	case refusal != nil:
		return refusal
	case step.live == nil, step.live.GetResourceVersion() != predicted.GetResourceVersion():
		return errMoved
	}
	step.change = r.changeBetween(step.ref, step.live, predicted)
	return nil
}

// askAboutTakeOver tries an update instead. The dry run of an apply keeps the
// fields that kubectl still owns, and may even fail because of them.
func (r prediction) askAboutTakeOver(ctx context.Context, step *step, refusal error) error {
	// A malformed object is no fault of those fields.
	if apierrors.IsBadRequest(refusal) {
		return refusal
	}
	predicted, err := r.Client.Update(ctx, step.ref, r.merged(step), r.dryRun())
	if apierrors.IsForbidden(err) && refusal == nil {
		// The user may patch, which is all that the real work takes.
		predicted, err = r.merged(step), nil
	}
	if err == nil {
		step.change = r.changeBetween(step.ref, step.live, predicted)
	}
	return err
}

func (r prediction) merged(step *step) *resource.Object {
	ours, others := r.owners(step.live)
	// Even where nothing has an owner, the object and its metadata are merged, not replaced.
	ours.Add(fields.Owned{"f:metadata": map[string]any{"f:name": map[string]any{}}})
	return &resource.Object{Object: fields.Merge(step.wanted.Object, step.live.Object, ours, others).(map[string]any)}
}

// estimate stands in for the server.
func (r prediction) estimate(step *step) Change {
	if step.live == nil || isLeaving(step.live) {
		return Change{Action: Created}
	}
	return r.changeBetween(step.ref, step.live, r.merged(step))
}

// excuse returns why a failed dry run says nothing about the real request, or nil.
func (r prediction) excuse(step *step, err error) error {
	switch {
	case errors.Is(err, resource.ErrNoDryRun):
		return resource.ErrNoDryRun
	case resource.IsRefusal(err) && step.definitionChanges():
		return errAwaitsSet
	case !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err):
		return nil
	}
	// Admission looks up such things as a pod's service account, and a binding's role.
	words := strings.FieldsFunc(err.Error(), func(c rune) bool { return strings.ContainsRune(` "/,`, c) })
	isRightsFault := strings.Contains(err.Error(), "cannot patch resource") || strings.Contains(err.Error(), "cannot create resource")
	for id := range r.coming {
		if stageOf(id) == prerequisites && !isRightsFault && slices.Contains(words, id.Name) {
			return errAwaitsSet
		}
	}
	return nil
}

// predictNewVersion compares with the object as an older version shows it.
func (r prediction) predictNewVersion(ctx context.Context, step *step) error {
	older, err := r.Client.AnyTypeOf(ctx, step.ref.GroupKind())
	if err == nil {
		step.live, err = r.Client.Get(ctx, resource.Ref{Type: older, Namespace: step.ref.Namespace, Name: step.ref.Name})
	}
	if err != nil && !errors.Is(err, resource.ErrUnknownKind) {
		return err
	}
	step.change, step.unchecked = r.estimate(step), errAwaitsSet
	return nil
}

// checkElsewhere has the server validate an object whose namespace is yet to be
// created, by a dry run in one that exists.
func (r prediction) checkElsewhere(ctx context.Context, step *step) error {
	if step.unserved || step.definitionChanges() {
		return nil
	}
	ref, object := step.ref, step.wanted.DeepCopy()
	ref.Namespace = metav1.NamespaceDefault
	object.SetNamespace(ref.Namespace)
	_, _, refusal := r.Client.Apply(ctx, ref, object, r.dryRun())
	// The policies of that namespace, and its object of the same name, are no faults of this one.
	if !resource.IsRefusal(refusal) || strings.Contains(strings.ToLower(refusal.Error()), "admission") {
		return nil
	}
	if namesake, _ := r.Client.Get(ctx, ref); namesake != nil && apierrors.IsInvalid(refusal) {
		return nil
	}
	return refusal
}
