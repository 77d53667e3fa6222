package runtimes

import (
	"context"
	"fmt"

	"saltbridge/saltbridge/image"
)

// Alias is a second name for a placed image, as when it comes from a mirror.
type Alias struct {
	Name image.Reference
	// Old is what the runtime holds under the name, or nil.
	Old *image.Identity
	// Pending is true while the name may not lead the kubelet to the image.
	Pending bool
	// Changed is true once Apply has made it do so.
	Changed bool

	// moves makes the name mean the image in the tag table too.
	moves bool
}

func (p *Placement) planAlias(ctx context.Context) (err error) {
	alias := p.Alias
	if alias.Old, err = p.heldAs(ctx, alias.Name); err != nil {
		return err
	}
	if alias.Old == nil && alias.Name.Digest != "" && p.Runtime.Name() == image.ViaDocker {
		return image.Errorf(image.ErrInvalid, "Docker knows a digest only under the name that it pulled, so it would not find %s; "+
			"name the image by its tag, or use the mirror's name here and in the pods", alias.Name)
	}
	if alias.Old == nil || p.New == nil || !alias.Old.Same(*p.New) {
		alias.Pending = true
		return nil
	}
	usable, err := p.Runtime.usable(ctx, p.queryFor(alias.Name), *alias.Old)
	alias.Pending = !usable
	return err
}

func (p *Placement) rememberAlias(ctx context.Context, held image.Identity, from image.Via) error {
	table, err := p.set.options.Store()
	if err != nil {
		return err
	}
	request := image.Request{Query: p.queryFor(p.Alias.Name), Pull: image.PullAlways}
	choice, err := table.Choose(ctx, request, from, nil)
	if err != nil {
		return err
	}
	return choice.Remember(ctx, held, from, true)
}

func (p *Placement) applyAlias(ctx context.Context, held image.Identity) error {
	alias, query := p.Alias, p.queryFor(p.Alias.Name)
	stale := alias.Old == nil || !alias.Old.Same(held)
	if stale {
		if err := p.Runtime.addName(ctx, query, held); err != nil {
			return fmt.Errorf("cannot name it %s: %w", alias.Name, err)
		}
	}
	// Without a prediction, Pending was only a guess.
	alias.Changed = stale || alias.Pending && p.New != nil
	return p.Runtime.makeUsable(ctx, query, held)
}
