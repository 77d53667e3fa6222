package runtimes

import (
	"context"
	"fmt"

	"saltbridge/saltbridge/image"
)

// verify checks the image that the plan has settled on, before the runtime gets
// any of it, and ties the rest of the placement to that image.
func (p *Placement) verify(ctx context.Context) (err error) {
	if p.bundled != nil && !p.Fetches {
		// PlanBundled has checked the file's image, but the runtime's is the one that stays.
		return p.checkHeld(ctx, *p.Old)
	}
	if p.request.Verify == nil {
		return nil
	}
	var found image.Found
	switch {
	case p.inFile != nil:
		found = *p.inFile
	case p.registered != nil:
		found.Identity = *p.registered
	case p.New == nil:
		return fmt.Errorf("cannot check its signature, for which saltbridge itself must reach the registry: %w", p.Unknown)
	default:
		found = image.Found{Identity: *p.New, InRuntime: true}
	}
	if p.Signed, err = p.request.Verify(ctx, found); p.Signed == nil {
		return err
	}
	if p.Fetches && p.inFile == nil {
		// The tag may move before the download.
		p.remote = p.remote.Pinned(p.Signed.Digest)
	}
	if p.Fetches {
		return p.checkSigned(*p.New)
	}
	return p.checkHeld(ctx, *p.New)
}

// checkHeld is checkSigned for an image that is in the runtime.
func (p *Placement) checkHeld(ctx context.Context, held image.Identity) error {
	if err := p.checkSigned(held); err != nil || p.Signed == nil {
		return err
	}
	if docker, ok := p.Runtime.(*Docker); ok {
		return docker.checkLayers(ctx, p.target(), held)
	}
	return nil
}

// checkSigned refuses any image but the one whose signature was checked.
func (p *Placement) checkSigned(candidate image.Identity) error {
	if p.Signed == nil || candidate.Is(*p.Signed) {
		return nil
	}
	return image.Errorf(image.ErrSignature, "the signature is for the image %s, but %s is %s; another program may be changing it",
		p.Signed.ID, p.Name, candidate.ID)
}

// pullVerified is for the image store, which has a runtime pull what it is to read.
func (p *Placement) pullVerified(ctx context.Context) error {
	if p.request.Verify != nil {
		remote, err := p.set.options.Registry.Resolve(ctx, p.request.Query)
		if p.Unknown, p.Fetches = err, true; err == nil {
			p.New, p.registered = &remote, &remote
		}
		if err := p.verify(ctx); err != nil {
			return err
		}
	}
	return p.pullOrCopy(ctx)
}
