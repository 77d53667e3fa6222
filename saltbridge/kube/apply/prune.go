package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/manifest"
	"saltbridge/saltbridge/kube/resource"
)

// removal is one entry of the inventory that the set no longer holds.
type removal struct {
	id  resource.ID
	ref resource.Ref
	// live is nil for an object that is gone already.
	live *resource.Object
	// action is empty if only the entry is to go.
	action Action
}

func (p *Plan) addRemovals(ctx context.Context, stale []resource.ID) error {
	if !p.request.Prune {
		for _, id := range stale {
			p.Left = append(p.Left, id.String())
		}
		return nil
	}
	removals := make([]*removal, len(stale))
	for i, id := range stale {
		removals[i] = &removal{id: id}
	}
	if err := resource.Each(ctx, removals, func(r *removal) error { return p.set.locate(ctx, r) }); err != nil {
		return err
	}
	var kept []resource.ID
	// Contents are decided before their containers, which must stay for what is kept.
	slices.SortStableFunc(removals, func(a, b *removal) int { return int(stageOf(b.id) - stageOf(a.id)) })
	for _, removal := range removals {
		switch {
		case removal.live == nil:
		case !p.set.marks(removal.live):
			p.Warnings = append(p.Warnings, fmt.Sprintf("%s is left alone: it lacks the label %s, so it is not the one that this set applied",
				removal.id, p.set.label()))
			kept = append(kept, removal.id)
		case len(p.set.otherSets(removal.live)) > 0:
			removal.action, kept = Released, append(kept, removal.id)
		default:
			if reason := p.reasonToKeep(removal, kept); reason != "" {
				p.Left, kept = append(p.Left, removal.id.String()), append(kept, removal.id)
				p.Warnings = append(p.Warnings, fmt.Sprintf("%s is kept: %s", removal.id, reason))
				continue
			}
			removal.action = Deleted
		}
		p.removals = append(p.removals, removal)
	}
	return p.checkRemovals(ctx)
}

// locate finds an entry's object, in whichever version its kind is served today.
func (s *Set) locate(ctx context.Context, r *removal) error {
	kind, err := s.Client.AnyTypeOf(ctx, r.id.GroupKind())
	if err == nil {
		r.ref = resource.Ref{Type: kind, Namespace: r.id.Namespace, Name: r.id.Name}
		r.live, err = s.Client.Get(ctx, r.ref)
	}
	if err != nil && !errors.Is(err, resource.ErrUnknownKind) {
		return fmt.Errorf("cannot read %s: %w", r.id, err)
	}
	return nil
}

// reasonToKeep is empty for an object that may be deleted.
func (p *Plan) reasonToKeep(r *removal, kept []resource.ID) string {
	class := protectedClass(r.id)
	if class == "" {
		return ""
	}
	if !slices.Contains(p.set.AllowDelete, class) {
		return fmt.Sprintf("data would go with it; to delete it, add %s to allow_delete", class)
	}
	group, _, _ := unstructured.NestedString(r.live.Object, "spec", "group")
	kind, _, _ := unstructured.NestedString(r.live.Object, "spec", "names", "kind")
	for _, id := range slices.Concat(p.IDs(), kept, []resource.ID{p.set.inventoryRef().ID()}) {
		if isNamespace(r.id) && id.Namespace == r.id.Name || isDefinition(r.id) && id.Group == group && id.Kind == kind {
			return fmt.Sprintf("%s would go with it", id)
		}
	}
	return ""
}

// checkRemovals refuses before anything is changed.
func (p *Plan) checkRemovals(ctx context.Context) error {
	return resource.Each(ctx, p.removals, func(r *removal) error {
		if r.action == "" {
			return nil
		}
		// A file that was cut short, or a template that lacked its data, looks just like this.
		if empty := p.request.Manifests.EmptyFiles; len(empty) > 0 {
			return fmt.Errorf("%w: there is no object in %s, so %s is not pruned; fill the file, or take it out of the source",
				manifest.ErrEmpty, Brief(empty), r.id)
		}
		if err := p.remove(ctx, r, p.set.dryRun()); err != nil && !errors.Is(err, resource.ErrNoDryRun) {
			return err
		}
		return nil
	})
}

func (p *Plan) remove(ctx context.Context, r *removal, how resource.Write) (err error) {
	if r.action == Released {
		// Applying nothing gives up our fields. The uid keeps it from creating the object.
		nothing := emptyObject(r.ref)
		nothing.SetUID(r.live.GetUID())
		_, _, err = p.set.Client.Apply(ctx, r.ref, nothing, how)
	} else {
		options := metav1.DeleteOptions{
			Preconditions:     metav1.NewUIDPreconditions(string(r.live.GetUID())),
			PropagationPolicy: new(metav1.DeletePropagationBackground),
		}
		// A workload then stays until its pods have gone.
		if p.request.Wait && stageOf(r.id) == workloads && r.id.Kind != "Pod" {
			options.PropagationPolicy = new(metav1.DeletePropagationForeground)
		}
		if how.DryRun {
			options.DryRun = []string{metav1.DryRunAll}
		}
		err = p.set.Client.Delete(ctx, r.ref, options)
	}
	if err != nil {
		return fmt.Errorf("cannot remove %s: %w", r.id, err)
	}
	return nil
}

// prune waits for each stage, so that an operator outlives the objects that it must finalize.
func (r *run) prune(ctx context.Context) error {
	var done []resource.ID
	for stage := stageCount - 1; stage >= 0; stage-- {
		var deleted, acting []*removal
		for _, removal := range r.removals {
			if stageOf(removal.id) != stage {
				continue
			}
			done = append(done, removal.id)
			if removal.action != "" {
				acting = append(acting, removal)
			}
			if removal.action == Deleted {
				deleted = append(deleted, removal)
			}
		}
		err := resource.Each(ctx, acting, func(removal *removal) error {
			if err := r.remove(ctx, removal, r.set.write()); err != nil {
				return r.noteFailure(removal.id, Change{Action: removal.action}, err)
			}
			r.note(removal.id, Change{Action: removal.action})
			return nil
		})
		if err == nil {
			err = r.set.awaitGone(ctx, deleted)
		}
		if err != nil {
			return err
		}
	}
	return r.set.updateInventory(ctx, nil, done, nil)
}

func (s *Set) awaitGone(ctx context.Context, removals []*removal) error {
	describe := func() string {
		var names []string
		for _, r := range removals {
			name := r.id.String()
			if finalizers := r.live.GetFinalizers(); len(finalizers) > 0 {
				name += " (held by the finalizer " + strings.Join(finalizers, " and ") + ")"
			}
			names = append(names, name)
		}
		return Brief(names)
	}
	removals = slices.Clone(removals)
	err := soon.Until(ctx, func() (bool, error) {
		err := resource.Each(ctx, removals, func(r *removal) error {
			found, err := s.Client.Get(ctx, r.ref)
			if err != nil {
				return err
			}
			if found != nil && found.GetUID() != r.live.GetUID() {
				found = nil
			}
			r.live = found
			return nil
		})
		removals = slices.DeleteFunc(removals, func(r *removal) bool { return r.live == nil })
		if len(removals) > 0 {
			s.Progress("waiting for the deletion of " + describe())
		}
		return len(removals) == 0, err
	})
	if err != nil {
		return kube.EndedWhile(err, "not gone: "+describe())
	}
	return nil
}
