package runtimes

import (
	"context"
	"errors"
	"fmt"

	"saltbridge/saltbridge/image"
)

// fetch brings the image into the runtime, under the placement's name.
func (p *Placement) fetch(ctx context.Context) error {
	switch {
	case p.Unknown != nil:
		return p.pullAfter(ctx, p.Unknown)
	case p.fromFile(), p.bundled != nil, p.sibling != nil, p.request.Via == image.ViaRegistry && p.Name.Digest == "":
		return p.copy(ctx)
	case p.Runtime.Name() == image.ViaDocker:
		// Docker learns a digest only by pulling for itself.
		return p.pullOrCopy(ctx)
	}
	// A registry may give its manifests to all, and refuse the layers.
	err := p.copy(ctx)
	if p.runtimeMayPull(ctx, err) {
		return p.pullAfter(ctx, err)
	}
	return err
}

// pullAfter has the runtime pull what saltbridge could not.
func (p *Placement) pullAfter(ctx context.Context, cause error) error {
	if err := p.pull(ctx); err != nil {
		return bothFailed(cause, err)
	}
	return nil
}

// bothFailed takes its kind from the runtime's error, unless only saltbridge got an answer.
func bothFailed(own, runtime error) error {
	if errors.Is(own, image.ErrDenied) && errors.Is(runtime, image.ErrUnavailable) {
		return fmt.Errorf("%w; through the runtime: %s", own, runtime.Error())
	}
	return fmt.Errorf("%w; without the runtime: %s", runtime, own.Error())
}

func (p *Placement) pull(ctx context.Context) error {
	if err := p.Runtime.pullItself(ctx, p.remoteQuery()); err != nil || p.remote == p.Name {
		return err
	}
	pulled, err := p.Runtime.held(ctx, p.remoteQuery())
	if err != nil {
		return err
	}
	return p.Runtime.addName(ctx, p.target(), pulled)
}

// pullOrCopy hands the image to a runtime that lacks a mirror or CA of saltbridge's.
func (p *Placement) pullOrCopy(ctx context.Context) error {
	err := p.pull(ctx)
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
	if err := p.checkSigned(from.Identity); err != nil {
		return err
	}
	if err := from.loadInto(ctx, p.Runtime, p.target()); err != nil {
		return err
	}
	held, err := p.Runtime.held(ctx, p.target())
	if err == nil && !held.Same(from.Identity) {
		err = fmt.Errorf("after loading it holds the image %s, want %s", held.ID, from.ID)
	}
	return err
}

func (p *Placement) openOrigin(ctx context.Context) (*origin, error) {
	switch {
	case p.fromFile():
		return fileOrigin(ctx, p.request.Query)
	case p.bundled != nil:
		return p.bundled, nil
	case p.sibling != nil:
		return p.sibling.origin(ctx, p.request.Query, *p.New)
	}
	from, err := registryOrigin(ctx, p.set.options.Registry, p.remoteQuery())
	if err == nil {
		from.name = p.request.Reference
	}
	return from, err
}
