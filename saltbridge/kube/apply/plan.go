package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"saltbridge/saltbridge/kube/definition"
	"saltbridge/saltbridge/kube/manifest"
	"saltbridge/saltbridge/kube/resource"
)

// Request says what the set is to hold.
type Request struct {
	Manifests manifest.Set
	// Namespace is for the objects that need one, and name none.
	Namespace string
	// Prune removes what the set has applied before, and no longer holds.
	Prune bool
	// Wait makes readiness a part of the work, but for the objects that
	// SkipWait names as "kind" or "kind/name".
	Wait     bool
	SkipWait []string
}

// Plan is what it takes to converge. Making one changes nothing.
type Plan struct {
	// Unready says what is awaited of the objects that need no change.
	Unready []string
	// Left names the objects that the set no longer holds, and that stay.
	Left     []string
	Warnings []string

	set     *Set
	request Request
	steps   []*step
	// removals are for the entries of the inventory that are to go.
	removals []*removal
	// unlisted is what the inventory lacks, and stale what the request lacks.
	unlisted, stale []resource.ID
}

// step is one wanted object.
type step struct {
	ref    resource.Ref
	wanted *resource.Object
	place  string
	// definedBy is the step of the kind's definition, if the set holds that.
	definedBy *step
	schema    definition.Schema
	// unserved says that the cluster does not have this version of the kind yet.
	unserved bool

	// live is the object as it was last seen, or nil.
	live   *resource.Object
	change Change
	// unchecked says why the server could not predict the change.
	unchecked error
	applied   bool

	lastRun jobRun
	// hasRun says that lastRun will do for this request, and spent that its Job has gone since.
	hasRun, spent bool
}

func (s *step) String() string { return s.ref.ID().String() }

// Plan compares the request with the cluster, and has the server predict each change.
// With ErrFailed it returns the plan too, for RememberRuns.
func (s *Set) Plan(ctx context.Context, request Request) (*Plan, error) {
	plan := &Plan{set: s, request: request}
	listed, err := s.readInventory(ctx)
	if err != nil {
		return nil, err
	}
	if err := plan.addSteps(ctx); err != nil {
		return nil, err
	}
	plan.recallRuns(listed.Ran)
	if err := plan.predict(ctx); err != nil {
		return nil, err
	}
	wanted := plan.IDs()
	if plan.unlisted = without(wanted, listed.Objects); len(plan.unlisted) > 0 {
		err := s.writeInventory(ctx, listed, append(wanted, listed.Objects...), s.dryRun())
		if err != nil && !lostRace(err) && !errors.Is(err, resource.ErrNoDryRun) {
			return nil, err
		}
	}
	plan.stale = without(listed.Objects, plan.IDs())
	if err := plan.judgeStale(ctx); err != nil {
		return nil, err
	}
	return plan, plan.findUnready(ctx)
}

// judgeStale decides afresh what becomes of the objects that have left the set.
func (p *Plan) judgeStale(ctx context.Context) error {
	p.removals, p.Left, p.Warnings = nil, nil, nil
	err := p.addRemovals(ctx, p.stale)
	p.warn()
	return err
}

// PlanDeletion plans the removal of all that the set has applied.
func (s *Set) PlanDeletion(ctx context.Context) (*Plan, error) {
	listed, err := s.readInventory(ctx)
	if err != nil {
		return nil, err
	}
	plan := &Plan{set: s, request: Request{Prune: true, Wait: true}}
	return plan, plan.addRemovals(ctx, listed.Objects)
}

// IDs lists the wanted objects.
func (p *Plan) IDs() []resource.ID {
	ids := make([]resource.ID, len(p.steps))
	for i, step := range p.steps {
		ids[i] = step.ref.ID()
	}
	return ids
}

// Changes are those that Apply will make.
func (p *Plan) Changes() Changes {
	changes := Changes{}
	for _, step := range p.steps {
		if step.change.Action != "" {
			changes[step.String()] = step.change
		}
	}
	for _, removal := range p.removals {
		if removal.action != "" {
			changes[removal.id.String()] = Change{Action: removal.action}
		}
	}
	return changes
}

// IsDone reports whether there is nothing to change, to record or to wait for.
func (p *Plan) IsDone() bool {
	return len(p.Changes())+len(p.Unready)+len(p.unlisted)+len(p.removals)+len(p.unrecordedRuns()) == 0
}

// definedKind is a kind whose definition is in the set.
type definedKind struct {
	definition.Version
	by resource.ID
}

func definedKinds(objects []manifest.Object) map[schema.GroupVersionKind]definedKind {
	kinds := map[schema.GroupVersionKind]definedKind{}
	for _, object := range objects {
		if object.GroupVersionKind() == definition.Type.GroupVersionKind {
			for _, version := range definition.Versions(object.Unstructured) {
				kinds[version.GroupVersionKind] = definedKind{version, resource.Ref{Type: definition.Type, Name: object.GetName()}.ID()}
			}
		}
	}
	return kinds
}

func (p *Plan) addSteps(ctx context.Context) error {
	defined := definedKinds(p.request.Manifests.Objects)
	byID := map[resource.ID]*step{}
	for _, object := range p.request.Manifests.Objects {
		kind, err := p.set.Client.TypeOf(ctx, object.GroupVersionKind())
		inSet, isInSet := defined[object.GroupVersionKind()]
		unserved := isInSet && errors.Is(err, resource.ErrUnknownKind)
		switch {
		case unserved:
			kind = inSet.Type
		case errors.Is(err, resource.ErrUnknownKind):
			return fmt.Errorf("%s: %w; correct its kind and apiVersion, or add its definition", object.Place, err)
		case err != nil:
			return err
		}
		next := p.newStep(object, kind)
		next.schema, next.unserved = inSet.Schema, unserved
		switch twin := byID[next.ref.ID()]; {
		case twin == nil:
			byID[next.ref.ID()], p.steps = next, append(p.steps, next)
		case !reflect.DeepEqual(twin.wanted, next.wanted):
			return fmt.Errorf("%w: %s: %s is also at %s, and differs; remove one", manifest.ErrInvalid, next.place, next, twin.place)
		}
	}
	for _, step := range p.steps {
		step.definedBy = byID[defined[step.ref.GroupVersionKind].by]
	}
	return nil
}

func (p *Plan) newStep(object manifest.Object, kind resource.Type) *step {
	ref, wanted := resource.Ref{Type: kind, Name: object.GetName()}, object.Unstructured
	if kind.Namespaced {
		ref.Namespace = cmp.Or(object.GetNamespace(), p.request.Namespace)
	}
	wanted.SetNamespace(ref.Namespace)
	if kind.HasStatus {
		delete(wanted.Object, "status")
	}
	labels := map[string]string{p.set.label(): "true"}
	for key, value := range wanted.GetLabels() {
		// An object that was saved from a cluster brings the marks of the sets that it was in.
		if !strings.HasPrefix(key, labelPrefix) {
			labels[key] = value
		}
	}
	wanted.SetLabels(labels)
	return &step{ref: ref, wanted: wanted, place: object.Place}
}

func (p *Plan) warn() {
	var unchecked []string
	for _, step := range p.steps {
		if errors.Is(step.unchecked, resource.ErrNoDryRun) {
			unchecked = append(unchecked, step.String())
		}
		if step.change.Action != Updated {
			continue
		}
		if others := p.set.otherSets(step.live); len(others) > 0 {
			p.Warnings = append(p.Warnings, fmt.Sprintf("The set %s applies %s too; if the two differ, each undoes the other",
				strings.Join(others, " and "), step))
		}
	}
	if len(unchecked) > 0 {
		p.Warnings = append(p.Warnings, fmt.Sprintf("The server could not check %s beforehand: %v", Brief(unchecked), resource.ErrNoDryRun))
	}
}

// Brief joins the first few of a list that may be long.
func Brief(items []string) string {
	const most = 10
	if len(items) > most {
		return fmt.Sprintf("%s; and %d more", strings.Join(items[:most], "; "), len(items)-most)
	}
	return strings.Join(items, "; ")
}
