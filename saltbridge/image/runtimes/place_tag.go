package runtimes

import (
	"context"
	"errors"
	"fmt"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/wait"
)

// consultTable asks what the name, a tag, means on this host.
func (p *Placement) consultTable(ctx context.Context, pull image.Pull) error {
	table, err := p.set.options.Store()
	if err != nil {
		return err
	}
	request := image.Request{Query: p.target(), Pull: pull, Via: p.request.Via}
	if p.choice, err = table.Choose(ctx, request, p.Runtime.Name(), p.Old); err != nil {
		return err
	}
	if p.choice.Warning != "" && request.Warn != nil {
		request.Warn(p.choice.Warning)
	}
	return nil
}

// known is the image that the table prescribes, or nil.
func (p *Placement) known() *image.Identity {
	if p.choice == nil {
		return nil
	}
	return p.choice.Known
}

// remember makes the tag mean the held image for all later calls.
func (p *Placement) remember(ctx context.Context, held image.Identity) error {
	// The runtime has changed by now, so the table must follow even past the deadline.
	ctx, cancel := wait.Outlast(ctx, cleanupTimeout)
	defer cancel()
	from := p.Runtime.Name()
	if p.Alias != nil && p.Alias.moves {
		if err := p.rememberAlias(ctx, held, from); err != nil {
			return err
		}
	}
	switch {
	case p.bundled != nil && p.choice == nil:
		return p.rememberBundled(ctx)
	case p.choice == nil:
		return nil
	case p.bundled != nil:
		held = p.bundled.Identity
	case p.registered != nil && p.registered.Same(held):
		held, from = *p.registered, image.ViaRegistry
	}
	return p.choice.Remember(ctx, held, from, p.ownsName || !p.choice.Foreign)
}

// planKnown plans for the very image that the table names, whatever the tag
// means by now in the runtime or the registry.
func (p *Placement) planKnown(ctx context.Context) error {
	known := *p.choice.Known
	if p.choice.Foreign && !p.ownsName {
		// Taking the tag could leave someone's build without a name.
		p.Name.Tag = fmt.Sprintf("saltbridge-%.12s", known.ID.Encoded())
		if err := p.findOld(ctx); err != nil {
			return err
		}
	}
	if p.Old != nil && p.Old.Same(known) {
		p.Old.Digest = known.Digest
		return nil
	}
	p.New = &known
	_, err := p.Runtime.locate(ctx, p.request.Query, known)
	if !errors.Is(err, image.ErrNotFound) {
		p.Renames = true
		return err
	}
	p.Fetches = true
	if err := p.findKnown(ctx, known); err != nil {
		return p.choice.Explain(err)
	}
	return nil
}

// findKnown looks for the image outside the runtime: in the registry by its
// digest, in the other runtime, and last under the registry's tag.
func (p *Placement) findKnown(ctx context.Context, known image.Identity) error {
	online := p.request.Pull != image.PullNever
	var refusal error
	if online && known.HasDigest() {
		p.remote = p.remote.Pinned(known.Digest)
		_, err := p.set.options.Registry.Resolve(ctx, p.remoteQuery())
		if err != nil {
			err = p.leaveToRuntime(ctx, err)
		}
		if err == nil {
			return nil
		}
		refusal = err
	}
	switch {
	case p.chooseSibling(ctx):
		return nil
	case !online:
		return p.notHere()
	case refusal != nil && !errors.Is(refusal, image.ErrNotFound):
		return refusal
	}
	current, err := p.set.options.Registry.Resolve(ctx, p.request.Query)
	if err != nil {
		return fmt.Errorf("no runtime holds the image, and %w", err)
	}
	if !current.Same(known) {
		return image.Errorf(image.ErrNotFound, "no runtime holds the image, and the registry has only %s under the tag",
			current.Digest)
	}
	p.remote = p.remote.Pinned(current.Digest)
	return nil
}

// chooseSibling makes the other runtime the source, if it holds the known image.
func (p *Placement) chooseSibling(ctx context.Context) bool {
	if p.request.Via == image.ViaRegistry {
		return false
	}
	sibling := p.set.siblingOf(p.Runtime)
	if _, err := sibling.locate(ctx, p.request.Query, *p.choice.Known); err != nil {
		return false
	}
	p.sibling = sibling
	return true
}

// fetchKnown turns to the other runtime when the registry fails after all.
func (p *Placement) fetchKnown(ctx context.Context) error {
	err := p.fetch(ctx)
	if err != nil && p.sibling == nil && p.chooseSibling(ctx) {
		if copyErr := p.copy(ctx); copyErr != nil {
			return p.choice.Explain(fmt.Errorf("%w; from %s: %s", err, p.sibling.Name(), copyErr.Error()))
		}
		return nil
	}
	if errors.Is(err, image.ErrNotFound) {
		return p.choice.Explain(err)
	}
	return err
}
