package runtimes

import (
	"context"
	"fmt"
	"slices"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/layout"
)

// PlanBundled plans to load one image of an open file, with a placement for each
// of its names. The request names the file.
func (s *Set) PlanBundled(
	ctx context.Context, runtime Runtime, request image.Request, file *layout.Portable, pin *bool,
) (placements []*Placement, err error) {
	from, err := portableOrigin(ctx, request.Query, file)
	if err != nil {
		return nil, err
	}
	from.close = func() {}
	if len(from.names) == 0 {
		from.names = []image.Reference{from.name}
	}
	var signed *image.Identity
	if request.Verify != nil {
		if signed, err = request.Verify(ctx, image.Found{Identity: from.Identity, Names: from.names}); err != nil {
			return nil, err
		}
	}
	for _, name := range from.names {
		if name.Digest != "" && name.Digest != from.Digest {
			return nil, image.Errorf(image.ErrCorrupt, "the file gives that name to the image %s", from.Digest)
		}
		named := request
		named.Reference, named.Verify = nameFor(runtime, name, from.Identity), nil
		if slices.ContainsFunc(placements, func(p *Placement) bool { return p.Name == named.Reference }) {
			continue
		}
		p := s.newPlacement(runtime, named)
		p.ownsName, p.bundled, p.Signed, p.wantsPin = true, from, signed, pin
		if _, err := p.plan(ctx); err != nil {
			return nil, err
		}
		placements = append(placements, p)
	}
	return placements, nil
}

// nameFor makes up a tag for Docker, which cannot load an image under a digest.
func nameFor(runtime Runtime, name image.Reference, identity image.Identity) image.Reference {
	if name.Digest != "" && runtime.Name() == image.ViaDocker {
		name.Tag, name.Digest = fmt.Sprintf("saltbridge-%.12s", identity.ID.Encoded()), ""
	}
	return name.Canonical()
}

func (p *Placement) planBundled(ctx context.Context) error {
	if err := p.findOld(ctx); err != nil {
		return err
	}
	p.New = &p.bundled.Identity
	// In containerd, pods may also ask for it by its digest.
	p.Fetches = p.Old == nil || !p.Old.Is(*p.New) || p.Old.Digest != p.New.Digest
	if p.Name.Digest != "" {
		return nil
	}
	// The file says what the tag means, as a registry does for pull: always.
	return p.consultTable(ctx, image.PullAlways)
}

// ChangesDigest holds where a bundle's manifest replaces another, maybe of the same image.
func (p *Placement) ChangesDigest() bool { return p.bundled != nil && p.Fetches }

// rememberBundled enters a name that is a digest.
func (p *Placement) rememberBundled(ctx context.Context) error {
	table, err := p.set.options.Store()
	if err != nil {
		return err
	}
	return table.EnterDigest(ctx, p.target(), p.bundled.Identity, p.Runtime.Name())
}
