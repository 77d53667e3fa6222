package runtimes

import (
	"context"
	"errors"
	"fmt"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/store"
)

// Placement is the plan for having an image in a runtime.
type Placement struct {
	Runtime Runtime
	// Name is what the runtime calls the image. It differs from the reference for
	// an image from a file, and where someone else's image has the tag.
	Name image.Reference
	// Old is what the runtime holds under the name, or nil.
	Old *image.Identity
	// New is what it will hold. It is nil when only the runtime can reach the
	// registry, and Unknown then says why.
	New     *image.Identity
	Unknown error
	// Fetches is true when the image has to be pulled or loaded, Renames when it
	// is held under another name, and Unpacks when it is not yet fit to run.
	Fetches, Renames, Unpacks bool
	// Alias, if set, is a second name for the image.
	Alias *Alias
	// Pin is nil unless the pin has to change.
	Pin *Pin
	// Signed is the image whose signature was checked, or nil if none is demanded.
	Signed *image.Identity

	set     *Set
	request image.Request
	// ownsName is true when the name in the runtime is what the call is for.
	ownsName bool
	// choice is nil when the tag table has no part in the call.
	choice *store.Choice
	// remote is what the registry is asked for, and registered what it answered.
	remote     image.Reference
	registered *image.Identity
	// sibling, if set, is the other runtime, from which the image is copied.
	sibling Runtime
	// inFile is set for an image from a file.
	inFile *image.Found
	// bundled is set for an image of an open bundle.
	bundled  *origin
	wantsPin *bool
	// unpacked is true once Apply has made the image fit to run.
	unpacked bool
}

// Plan finds how the runtime gets the image for a container. With
// image.ViaRegistry the runtime is not left to reach the registry by itself.
//
// It changes nothing in the runtime. When that has the image already, the tag
// table is told at once, since no Apply may follow.
func (s *Set) Plan(ctx context.Context, runtime Runtime, request image.Request) (*Placement, error) {
	return s.newPlacement(runtime, request).plan(ctx)
}

// Extras are what a call may want besides the image.
type Extras struct {
	// Alias is a second name. With MovesAlias it means the image to later calls too.
	Alias      *image.Reference
	MovesAlias bool
	// Pin, if set, says whether the kubelet must keep the image.
	Pin *bool
}

// PlanPresent is Plan for an image that others will look for by its name.
func (s *Set) PlanPresent(ctx context.Context, runtime Runtime, request image.Request, extras Extras) (*Placement, error) {
	p := s.newPlacement(runtime, request)
	p.ownsName, p.wantsPin = true, extras.Pin
	if extras.Alias != nil {
		p.Alias = &Alias{Name: extras.Alias.Canonical(), moves: extras.MovesAlias}
	}
	return p.plan(ctx)
}

func (s *Set) newPlacement(runtime Runtime, request image.Request) *Placement {
	request.Reference, request.TempDir = request.Reference.Canonical(), s.options.TempDir
	return &Placement{Runtime: runtime, Name: request.Reference, remote: request.Reference, set: s, request: request}
}

func (p *Placement) plan(ctx context.Context) (*Placement, error) {
	plan := p.planPull
	if p.fromFile() {
		plan = p.planLoad
	} else if p.bundled != nil {
		plan = p.planBundled
	}
	err := plan(ctx)
	if err == nil && p.New != nil && p.New.IsArtifact() {
		err = image.ErrArtifact
	}
	if err == nil && !p.Fetches && !p.Renames {
		var usable bool
		usable, err = p.Runtime.usable(ctx, p.target(), *p.Old)
		p.New, p.Unpacks = p.Old, !usable
	}
	if err == nil {
		err = p.verify(ctx)
	}
	if err == nil && p.Alias != nil {
		err = p.planAlias(ctx)
	}
	if err == nil && p.wantsPin != nil {
		err = p.planPin(ctx)
	}
	// Another image of the bundle may yet be refused.
	if err == nil && !p.Pending() && !p.request.DryRun && p.bundled == nil {
		err = p.Remember(ctx)
	}
	if err != nil {
		return nil, p.failure(err)
	}
	return p, nil
}

// Remember tells the tag table of a placement that has nothing to apply.
func (p *Placement) Remember(ctx context.Context) error { return p.remember(ctx, *p.Old) }

// InDocker says how Docker knows the image that Apply has returned.
func (p *Placement) InDocker(ctx context.Context, held image.Identity) (DockerImage, error) {
	return p.set.Docker.Find(ctx, p.target(), held)
}

// Pending reports whether Apply has anything to do.
func (p *Placement) Pending() bool {
	return p.Fetches || p.Renames || p.Unpacks || p.Pin != nil || p.Alias != nil && p.Alias.Pending
}

func (p *Placement) planPull(ctx context.Context) error {
	if err := p.findOld(ctx); err != nil {
		return err
	}
	if p.Name.Digest == "" {
		if err := p.consultTable(ctx, p.request.Pull); err != nil {
			return err
		}
		if p.choice.Known != nil {
			return p.planKnown(ctx)
		}
	}
	switch {
	case p.Old != nil && (p.request.Pull != image.PullAlways || p.Name.Digest != ""):
		return nil
	case p.request.Pull == image.PullNever:
		return p.notHere()
	}
	query := p.request.Query
	query.Known = p.Old
	remote, err := p.set.options.Registry.Resolve(ctx, query)
	if err != nil {
		return p.leaveToRuntime(ctx, err)
	}
	p.New, p.registered = &remote, &remote
	p.Fetches = p.Old == nil || !p.Old.Same(remote)
	return nil
}

func (p *Placement) notHere() error {
	return image.Errorf(image.ErrNotHeld, "it is not there for %s, and pull is never", image.FormatPlatform(p.request.Platform))
}

// leaveToRuntime plans a pull by the runtime itself, after the registry gave
// saltbridge that error.
func (p *Placement) leaveToRuntime(ctx context.Context, cause error) error {
	if !p.runtimeMayPull(ctx, cause) {
		return cause
	}
	// Docker can be asked what it would pull, so that a dry run predicts a refusal too.
	if docker, ok := p.Runtime.(*Docker); ok && (p.Old != nil || errors.Is(cause, image.ErrDenied)) {
		current, err := docker.isCurrent(ctx, p.remoteQuery(), p.Old)
		if current {
			return nil
		}
		if errors.Is(err, image.ErrDenied) {
			return bothFailed(cause, err)
		}
	}
	p.Unknown, p.Fetches = cause, true
	return nil
}

func (p *Placement) runtimeMayPull(ctx context.Context, cause error) bool {
	return p.request.Via != image.ViaRegistry && image.RuntimeMayDoBetter(ctx, cause)
}

// planLoad ignores the pull policy, since a file is not the network.
func (p *Placement) planLoad(ctx context.Context) error {
	from, err := fileOrigin(ctx, p.request.Query)
	if err != nil {
		return err
	}
	defer from.close()
	p.Name, p.inFile = from.name, &image.Found{Identity: from.Identity, Names: append(from.names, from.name)}
	if err := p.findOld(ctx); err != nil {
		return err
	}
	p.New = &image.Identity{Digest: from.ID, ID: from.ID}
	p.Fetches = p.Old == nil || !p.Old.Same(from.Identity)
	if p.ownsName {
		// The file says what the tag means, as a registry does for pull: always.
		return p.consultTable(ctx, image.PullAlways)
	}
	return nil
}

func (p *Placement) findOld(ctx context.Context) (err error) {
	p.Old, err = p.heldAs(ctx, p.Name)
	return err
}

// heldAs returns nil when the runtime has nothing under the name.
func (p *Placement) heldAs(ctx context.Context, name image.Reference) (*image.Identity, error) {
	held, err := p.Runtime.held(ctx, p.queryFor(name))
	if errors.Is(err, image.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	held = p.asReported(held)
	return &held, nil
}

// asReported gives an image the digest that other calls report for it, since a
// runtime may know it under several, or none. No registry knows one from a file.
func (p *Placement) asReported(held image.Identity) image.Identity {
	switch {
	case p.fromFile():
		held.Digest = held.ID
	case p.bundled != nil && held.Layers == nil && held.Is(p.bundled.Identity):
		// The runtime keeps no manifests.
		held.Digest = p.bundled.Digest
	case p.known() != nil && held.Same(*p.known()):
		held.Digest = p.known().Digest
	case p.Fetches && p.registered != nil && held.Same(*p.registered):
		held.Digest = p.registered.Digest
	}
	return held
}

// Apply does what the plan found necessary, and returns what the runtime then holds.
func (p *Placement) Apply(ctx context.Context) (image.Identity, error) {
	if !p.Pending() {
		return *p.Old, nil
	}
	identity, err := p.apply(ctx)
	if err != nil {
		if p.Unpacks && !p.unpacked {
			identity = image.Identity{} // That is the first step, so nothing has changed.
		}
		return identity, p.failure(err)
	}
	return identity, nil
}

func (p *Placement) apply(ctx context.Context) (held image.Identity, err error) {
	switch {
	case p.Fetches && p.known() != nil:
		err = p.fetchKnown(ctx)
	case p.Fetches:
		err = p.fetch(ctx)
	case p.Renames:
		err = p.Runtime.addName(ctx, p.target(), *p.New)
	}
	if err == nil {
		held, err = p.Runtime.held(ctx, p.target())
	}
	if err != nil {
		return image.Identity{}, err
	}
	reported := p.asReported(held)
	if err := p.checkHeld(ctx, held); err != nil {
		return reported, err
	}
	if err := p.checkPulled(ctx, held); err != nil {
		return reported, err
	}
	if err := p.Runtime.makeUsable(ctx, p.target(), held); err != nil {
		return reported, err
	}
	p.unpacked = true
	if p.Alias != nil {
		if err := p.applyAlias(ctx, held); err != nil {
			return reported, err
		}
	}
	if err := p.remember(ctx, held); err != nil || p.wantsPin == nil {
		return reported, err
	}
	return reported, p.applyPin(ctx)
}

func (p *Placement) checkPulled(ctx context.Context, held image.Identity) error {
	if p.New == nil || p.fromFile() || held.Same(*p.New) {
		return nil
	}
	if !p.Fetches || p.remote.Digest != "" || p.bundled != nil {
		return fmt.Errorf("it holds %s as %s, want %s; another program may be changing that name", held.Digest, p.Name, p.New.Digest)
	}
	// The tag may have moved since the plan; otherwise a stale mirror is to blame.
	now, err := p.set.options.Registry.Resolve(ctx, p.request.Query)
	if err != nil || !held.Same(now) {
		return fmt.Errorf("it pulled %s, but the registry has %s", held.Digest, p.New.Digest)
	}
	p.registered = &now
	return nil
}

func (p *Placement) fromFile() bool { return p.request.Reference.Transport != image.Named }

func (p *Placement) target() image.Query { return p.queryFor(p.Name) }

func (p *Placement) remoteQuery() image.Query { return p.queryFor(p.remote) }

func (p *Placement) queryFor(name image.Reference) image.Query {
	query := p.request.Query
	query.Reference = name
	return query
}

func (p *Placement) failure(cause error) error {
	return fmt.Errorf("cannot put %s into %s: %w", p.request.Reference, p.Runtime.Name(), cause)
}
