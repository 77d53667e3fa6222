package runtimes

import (
	"context"
	"errors"
	"slices"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/layout"
)

// Export opens an image for a bundle, from the nearest place that the request
// allows. A place that has it under its digest comes before one that has lost that.
func (s *Set) Export(ctx context.Context, request image.Request, wanted image.Identity) (*layout.Portable, error) {
	request.TempDir = s.options.TempDir
	exact, failure := s.exportExact(ctx, request, wanted)
	if failure == nil || request.Reference.Transport != image.Named {
		return exact, failure
	}
	for _, runtime := range s.allowedBy(request) {
		if from, err := runtime.origin(ctx, request.Query, wanted); err == nil {
			return from.portable(), nil
		}
	}
	return nil, failure
}

// LosesDigest foresees that Export will have only a runtime's copy, under another manifest.
func (s *Set) LosesDigest(ctx context.Context, request image.Request, wanted image.Identity) bool {
	request.TempDir = s.options.TempDir
	holds := func(runtime Runtime) bool {
		_, err := runtime.locate(ctx, request.Query, wanted)
		return err == nil
	}
	if request.Reference.Transport != image.Named || !wanted.HasDigest() || !slices.ContainsFunc(s.allowedBy(request), holds) {
		return false
	}
	exact, err := s.exportExact(ctx, request, wanted)
	if err == nil {
		_ = exact.Close() // It was only read.
	}
	return err != nil
}

func allows(request image.Request, via image.Via) bool {
	return request.Via == image.ViaAuto || request.Via == via
}

func (s *Set) allowedBy(request image.Request) []Runtime {
	return slices.DeleteFunc([]Runtime{s.Containerd, s.Docker}, func(runtime Runtime) bool { return !allows(request, runtime.Name()) })
}

// exportExact tries the places that have the image under its digest.
func (s *Set) exportExact(ctx context.Context, request image.Request, wanted image.Identity) (*layout.Portable, error) {
	pinned := request.Query
	pinned.Reference = request.Reference.Pinned(wanted.Digest)
	if request.Reference.Transport != image.Named {
		return layout.OpenPortable(ctx, pinned)
	}
	for _, runtime := range s.allowedBy(request) {
		// A runtime that names no layers has not kept the manifest.
		if held, err := runtime.locate(ctx, request.Query, wanted); err != nil || held.Digest != wanted.Digest || held.Layers == nil {
			continue
		}
		if from, err := runtime.origin(ctx, request.Query, wanted); err == nil {
			return from.portable(), nil
		}
	}
	failure := image.Errorf(image.ErrNotHeld, "no runtime holds its layers, and pull or via rules the registry out")
	if allows(request, image.ViaRegistry) && request.Pull != image.PullNever && wanted.HasDigest() {
		repository, err := s.options.Registry.Repository(pinned)
		if err != nil {
			return nil, err
		}
		if _, _, failure = repository.Root(ctx); failure == nil {
			return &layout.Portable{
				Root: wanted.Digest, Fetch: repository.Fetch, OpenLayer: repository.OpenCheckedLayer, Close: repository.Close,
			}, nil
		}
		failure = errors.Join(failure, repository.Close())
	}
	return nil, failure
}

func (o *origin) portable() *layout.Portable {
	return &layout.Portable{
		Root: o.Digest, OpenLayer: o.openLayer,
		Fetch: func(_ context.Context, descriptor ocispec.Descriptor, _ bool) ([]byte, error) {
			return o.documents[descriptor.Digest], nil
		},
		Close: func() error {
			o.close()
			return nil
		},
	}
}
