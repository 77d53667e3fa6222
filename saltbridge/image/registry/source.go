package registry

import (
	"context"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/image"
)

// Source is the image.Source for all registries.
type Source struct{ Settings }

// Resolve implements image.Source.
func (s *Source) Resolve(ctx context.Context, query image.Query) (image.Identity, error) {
	repository, err := s.Repository(query)
	if err != nil {
		return image.Identity{}, err
	}
	defer repository.Close()
	return repository.identify(ctx, query.Known)
}

// identify gives back known, which may be nil, if the reference still means it.
func (r *Repository) identify(ctx context.Context, known *image.Identity) (image.Identity, error) {
	var knownDigest digest.Digest
	if known != nil {
		knownDigest = known.Digest
	}
	root, data, err := r.root(ctx, knownDigest)
	if err != nil {
		return image.Identity{}, err
	}
	if data == nil {
		return *known, nil
	}
	return image.Identify(ctx, root, r.query.Platform,
		func(ctx context.Context, descriptor ocispec.Descriptor, isManifest bool) ([]byte, error) {
			if descriptor.Digest == root.Digest {
				return data, nil
			}
			return r.Fetch(ctx, descriptor, isManifest)
		})
}

// Open implements image.Source.
func (s *Source) Open(ctx context.Context, query image.Query, identity image.Identity) (*image.Content, error) {
	// An image that a runtime named without a digest can only be sought by its tag.
	if identity.Digest != identity.ID {
		query.Reference = query.Reference.Pinned(identity.Digest)
	}
	repository, err := s.Repository(query)
	if err != nil {
		return nil, err
	}
	if identity.Layers == nil || identity.Digest == identity.ID {
		if identity, err = repository.identifyAs(ctx, identity.ID, identity.Digest); err != nil {
			repository.Close()
			return nil, err
		}
	}
	return &image.Content{Layers: identity.Layers, OpenLayer: repository.OpenLayer, Reject: repository.Reject, Remote: true,
		Close: repository.Close}, nil
}

func (r *Repository) identifyAs(ctx context.Context, id, root digest.Digest) (image.Identity, error) {
	found, err := r.identify(ctx, nil)
	if err == nil && found.ID != id && found.Digest != root {
		err = image.Errorf(image.ErrNotFound, "the registry's %s is the image %s, not %s", r.query.Reference, found.ID, id)
	}
	return found, err
}
