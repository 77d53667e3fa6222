package runtimes

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"sync/atomic"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/layout"
	"saltbridge/saltbridge/image/registry"
)

// origin is one platform's image, ready to be copied into a runtime.
type origin struct {
	image.Identity
	// name is what a runtime will call it.
	name image.Reference
	// names are all that its file records.
	names []image.Reference
	root  ocispec.Descriptor
	// documents holds the indexes, the manifest and the configuration.
	documents map[digest.Digest][]byte
	openLayer func(context.Context, image.Layer) (io.ReadCloser, error)
	close     func()
	// repository is nil for an image from a file.
	repository *registry.Repository

	progress func(image.Progress)
	copied   atomic.Int64
}

func registryOrigin(ctx context.Context, source *registry.Source, query image.Query) (*origin, error) {
	repository, err := source.Repository(query)
	if err != nil {
		return nil, err
	}
	o := &origin{name: query.Reference, repository: repository, progress: query.Progress}
	o.openLayer, o.close = repository.OpenCheckedLayer, func() { repository.Close() }
	root, data, err := repository.Root(ctx)
	if err == nil {
		o.root, o.documents = root, map[digest.Digest][]byte{root.Digest: data}
		err = o.readDocuments(ctx, query.Platform, repository.Fetch)
	}
	if err != nil {
		repository.Close()
		return nil, err
	}
	return o, nil
}

func fileOrigin(ctx context.Context, query image.Query) (*origin, error) {
	file, err := layout.OpenPortable(ctx, query)
	if err != nil {
		return nil, err
	}
	o, err := portableOrigin(ctx, query, file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return o, nil
}

func portableOrigin(ctx context.Context, query image.Query, file *layout.Portable) (*origin, error) {
	data, err := file.Fetch(ctx, ocispec.Descriptor{Digest: file.Root}, true)
	if err != nil {
		return nil, err
	}
	o := &origin{documents: map[digest.Digest][]byte{file.Root: data}, openLayer: file.OpenLayer, progress: query.Progress}
	o.close = func() { _ = file.Close() } // It was only read.
	if o.root, err = registry.Describe(data, file.Root); err != nil {
		return nil, err
	}
	if err := o.readDocuments(ctx, query.Platform, file.Fetch); err != nil {
		return nil, err
	}
	o.name, o.names = nameInRuntime(file.Names, o.ID), layout.References(file.Names)
	return o, nil
}

// nameInRuntime takes the first NAME:TAG. Most layouts record only a bare tag.
func nameInRuntime(recorded []string, id digest.Digest) image.Reference {
	for _, name := range recorded {
		ref, err := image.ParseReference(name)
		if err == nil && ref.Transport == image.Named && ref.Digest == "" && strings.HasSuffix(name, ":"+ref.Tag) {
			return ref
		}
	}
	return image.Reference{Registry: "localhost", Repository: "saltbridge/loaded", Tag: id.Encoded()}
}

// readDocuments follows the root down to the configuration, keeping all on the way.
func (o *origin) readDocuments(ctx context.Context, platform image.Platform, fetch image.FetchFunc) (err error) {
	var last []byte
	keep := func(ctx context.Context, descriptor ocispec.Descriptor, isManifest bool) (data []byte, err error) {
		if data = o.documents[descriptor.Digest]; data == nil {
			data, err = fetch(ctx, descriptor, isManifest)
			o.documents[descriptor.Digest] = data
		}
		if isManifest {
			last = data
		}
		return data, err
	}
	if o.Identity, err = image.Identify(ctx, o.root, platform, keep); err != nil {
		return err
	}
	if o.IsArtifact() {
		return image.ErrArtifact
	}
	var manifest ocispec.Manifest
	if err := json.Unmarshal(last, &manifest); err != nil {
		return image.Errorf(image.ErrCorrupt, "cannot parse its manifest: %w", err)
	}
	config, err := keep(ctx, manifest.Config, false)
	if actual := o.ID.Algorithm().FromBytes(config); err == nil && actual != o.ID {
		return image.Errorf(image.ErrCorrupt, "got a configuration with the digest %s, want %s", actual, o.ID)
	}
	return err
}

// loadInto starts again after a damaged layer, which the next server then sends.
func (o *origin) loadInto(ctx context.Context, runtime Runtime, target image.Query) error {
	// The runtime winds a failed attempt down in the background, which can spoil the next.
	spareAttempts := 0
	for {
		before := o.damagedLayers()
		err := runtime.load(ctx, target, o)
		if o.damagedLayers() > before {
			spareAttempts = 2
		}
		if err == nil || ctx.Err() != nil || spareAttempts == 0 {
			return err
		}
		spareAttempts--
		o.copied.Store(0)
	}
}

func (o *origin) damagedLayers() int {
	if o.repository == nil {
		return 0
	}
	return o.repository.Rejections()
}

// open returns a document or a layer. The runtime checks the digests of layers.
func (o *origin) open(ctx context.Context, wanted digest.Digest) (io.ReadCloser, error) {
	if data, ok := o.documents[wanted]; ok {
		return io.NopCloser(bytes.NewReader(data)), nil
	}
	for _, layer := range o.Layers {
		if layer.Digest == wanted {
			stream, err := o.openLayer(ctx, layer)
			return &reportedLayer{ReadCloser: stream, origin: o}, err
		}
	}
	return nil, image.Errorf(image.ErrNotFound, "%s is no part of the image", wanted)
}

type reportedLayer struct {
	io.ReadCloser
	origin *origin
}

func (r *reportedLayer) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	report := image.Progress{Message: "pulling " + r.origin.name.String(), Done: r.origin.copied.Add(int64(n))}
	for _, layer := range r.origin.Layers {
		report.Total += layer.Size
	}
	r.origin.progress(report)
	return n, err
}
