package runtimes

import (
	"context"
	"errors"
	"fmt"

	"saltbridge/saltbridge/image"
)

// Placement is the plan for having an image in a runtime.
type Placement struct {
	Runtime Runtime
	// Name is what the runtime calls the image. For an image from a file it
	// differs from the reference.
	Name image.Reference
	// Old is what the runtime holds under the name, or nil.
	Old *image.Identity
	// New is what it will hold. It is nil when only the runtime can reach the
	// registry, and Unknown then says why.
	New     *image.Identity
	Unknown error
	// Fetches is true when the image has to be pulled or loaded, and Unpacks
	// when it is held, but not yet fit to run.
	Fetches, Unpacks bool

	set    *Set
	source image.Query
	via    image.Via
}

// Plan inspects, and changes nothing. With image.ViaRegistry the runtime is
// not left to reach the registry by itself.
func (s *Set) Plan(ctx context.Context, runtime Runtime, query image.Query, pull image.Pull, via image.Via) (*Placement, error) {
	query.Reference = query.Reference.Canonical()
	p := &Placement{Runtime: runtime, Name: query.Reference, set: s, source: query, via: via}
	plan := p.planPull
	if p.fromFile() {
		plan = p.planLoad
	}
	err := plan(ctx, pull)
	if err == nil && !p.Fetches {
		var usable bool
		usable, err = runtime.usable(ctx, p.target(), *p.Old)
		p.New, p.Unpacks = p.Old, !usable
	}
	if err != nil {
		return nil, p.failure(err)
	}
	return p, nil
}

func (p *Placement) planPull(ctx context.Context, pull image.Pull) error {
	if err := p.findOld(ctx); err != nil {
		return err
	}
	switch {
	case p.Old != nil && (pull != image.PullAlways || p.Name.Digest != ""):
		return nil
	case pull == image.PullNever:
		return image.Errorf(image.ErrNotHeld, "it is not there for %s, and pull is never", image.FormatPlatform(p.source.Platform))
	}
	query := p.source
	query.Known = p.Old
	remote, err := p.set.options.Registry.Resolve(ctx, query)
	switch {
	case err == nil:
		p.New, p.Fetches = &remote, p.Old == nil || !sameImage(*p.Old, remote)
	case p.via == image.ViaRegistry:
		return err
	case errors.Is(err, image.ErrUnavailable) && ctx.Err() == nil, errors.Is(err, image.ErrDenied) && p.runtimeMayHaveLogin(ctx):
		if docker, ok := p.Runtime.(*Docker); !ok || p.Old == nil || !docker.isCurrent(ctx, p.source, *p.Old) {
			p.Unknown, p.Fetches = err, true
		}
	default:
		return err
	}
	return nil
}

// runtimeMayHaveLogin holds for containerd, whose own configuration can have logins.
func (p *Placement) runtimeMayHaveLogin(ctx context.Context) bool {
	login, err := p.set.options.Registry.Login(ctx, p.source)
	return err == nil && login.Anonymous() && p.Runtime.Name() == image.ViaContainerd
}

// planLoad ignores the policy, since a file is not the network.
func (p *Placement) planLoad(ctx context.Context, _ image.Pull) error {
	from, err := p.openOrigin(ctx)
	if err != nil {
		return err
	}
	defer from.close()
	p.Name = from.name
	if err := p.findOld(ctx); err != nil {
		return err
	}
	p.New = &image.Identity{Digest: from.ID, ID: from.ID}
	p.Fetches = p.Old == nil || !sameImage(*p.Old, from.Identity)
	return nil
}

func (p *Placement) findOld(ctx context.Context) error {
	held, err := p.held(ctx)
	if err == nil {
		p.Old = &held
	}
	if errors.Is(err, image.ErrNotFound) {
		return nil
	}
	return err
}

// held reports an image from a file by its ID, since no registry knows its digest.
func (p *Placement) held(ctx context.Context) (image.Identity, error) {
	held, err := p.Runtime.held(ctx, p.target())
	if p.fromFile() {
		held.Digest = held.ID
	}
	return held, err
}

// Apply does what the plan found necessary, and returns what the runtime then holds.
func (p *Placement) Apply(ctx context.Context) (image.Identity, error) {
	if !p.Fetches && !p.Unpacks {
		return *p.Old, nil
	}
	identity, err := p.apply(ctx)
	if err != nil {
		return identity, p.failure(err)
	}
	return identity, nil
}

func (p *Placement) apply(ctx context.Context) (image.Identity, error) {
	if p.Fetches {
		if err := p.fetch(ctx); err != nil {
			return image.Identity{}, err
		}
	}
	held, err := p.held(ctx)
	if err != nil {
		return image.Identity{}, err
	}
	if p.New != nil && !p.fromFile() && !sameImage(held, *p.New) {
		// The tag may have moved since the plan; otherwise a stale mirror is to blame.
		if now, err := p.set.options.Registry.Resolve(ctx, p.source); err != nil || !sameImage(held, now) {
			return held, fmt.Errorf("it pulled %s, but the registry has %s", held.Digest, p.New.Digest)
		}
	}
	return held, p.Runtime.makeUsable(ctx, p.target(), held)
}

func (p *Placement) fetch(ctx context.Context) error {
	switch {
	case p.Unknown != nil:
		if err := p.Runtime.pullItself(ctx, p.source); err != nil {
			return fmt.Errorf("%w; without the runtime: %v", err, p.Unknown) //nolint:errorlint // The runtime's error sets the kind.
		}
		return nil
	case p.fromFile(), p.Runtime.Name() == image.ViaContainerd, p.via == image.ViaRegistry && p.Name.Digest == "":
		return p.copy(ctx)
	}
	// Docker learns a digest only by pulling for itself.
	return p.pullOrCopy(ctx)
}

// pullOrCopy hands the image to a runtime that lacks a mirror or CA of saltbridge's.
func (p *Placement) pullOrCopy(ctx context.Context) error {
	err := p.Runtime.pullItself(ctx, p.source)
	// What Docker loads cannot be named by a digest.
	if err == nil || ctx.Err() != nil || p.Name.Digest != "" && p.Runtime.Name() == image.ViaDocker {
		return err
	}
	switch copyErr := p.copy(ctx); {
	case copyErr == nil:
		return nil
	case errors.Is(copyErr, image.ErrUnavailable):
		return err
	default:
		return copyErr
	}
}

func (p *Placement) copy(ctx context.Context) error {
	from, err := p.openOrigin(ctx)
	if err != nil {
		return err
	}
	defer from.close()
	if err := from.loadInto(ctx, p.Runtime, p.target()); err != nil {
		return err
	}
	held, err := p.Runtime.held(ctx, p.target())
	if err == nil && !sameImage(held, from.Identity) {
		err = fmt.Errorf("after loading it holds the image %s, want %s", held.ID, from.ID)
	}
	return err
}

func (p *Placement) openOrigin(ctx context.Context) (*origin, error) {
	if p.fromFile() {
		return fileOrigin(ctx, p.source)
	}
	return registryOrigin(ctx, p.set.options.Registry, p.source)
}

func (p *Placement) fromFile() bool { return p.source.Reference.Transport != image.Named }

func (p *Placement) target() image.Query {
	query := p.source
	query.Reference = p.Name
	return query
}

func (p *Placement) failure(cause error) error {
	return fmt.Errorf("cannot put %s into %s: %w", p.source.Reference, p.Runtime.Name(), cause)
}
