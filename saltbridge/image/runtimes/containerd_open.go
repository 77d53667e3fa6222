package runtimes

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/layout"
	"saltbridge/saltbridge/image/unpacked"
)

// Open implements image.Source.
func (c *Containerd) Open(ctx context.Context, query image.Query, identity image.Identity) (*image.Content, error) {
	return c.open(ctx, identity, func() (image.Identity, error) {
		// The identity may list another source's layers, or none.
		held, err := c.find(ctx, query, fmt.Sprintf("target.digest==%q", identity.Digest))
		if errors.Is(err, image.ErrNotFound) {
			held, err = c.Resolve(ctx, query)
		}
		if err == nil && !identity.Same(held) {
			err = image.Errorf(image.ErrNotFound, "containerd does not hold the image %s", identity.ID)
		}
		return held, err
	})
}

// open prefers the unpacked image, which needs no decompressing and is there when
// the layers were discarded. Only without it does findHeld say which layers to read.
func (c *Containerd) open(ctx context.Context, identity image.Identity, findHeld func() (image.Identity, error)) (*image.Content, error) {
	client, err := c.Connect(ctx)
	if err != nil {
		return nil, err
	}
	view, noView := c.openSnapshot(ctx, client, identity)
	if noView == nil {
		return view, nil
	}
	held, err := findHeld()
	if err != nil {
		return nil, err
	}
	if !hasLayers(ctx, client, held) {
		return nil, image.Errorf(image.ErrUnavailable, "containerd has discarded the layers, and %v", noView)
	}
	if held.Digest != identity.Digest {
		return contentByID(ctx, client, identity, held.Layers)
	}
	return &image.Content{Layers: held.Layers, OpenLayer: layerOpener(client)}, nil
}

// contentByID has the layers of another manifest checked against the image's
// configuration. Any manifest can name that, and containerd checks only as it unpacks.
func contentByID(ctx context.Context, client *containerd.Client, identity image.Identity, stored []image.Layer) (*image.Content, error) {
	diffIDs, err := diffIDsOf(ctx, client, identity)
	if err != nil {
		return nil, err
	}
	if len(diffIDs) != len(stored) {
		return nil, image.Errorf(image.ErrCorrupt, "it has %d layers, and its configuration lists %d", len(stored), len(diffIDs))
	}
	identity.Layers = nil
	for _, diffID := range diffIDs {
		identity.Layers = append(identity.Layers, image.Layer{Digest: diffID, DiffID: true})
	}
	open := func(ctx context.Context, layer image.Layer) (io.ReadCloser, error) {
		return layerOpener(client)(ctx, stored[slices.Index(diffIDs, layer.Digest)])
	}
	return &image.Content{Layers: identity.Layers, OpenLayer: open}, identity.Validate()
}

func layerOpener(client *containerd.Client) func(context.Context, image.Layer) (io.ReadCloser, error) {
	return func(ctx context.Context, layer image.Layer) (io.ReadCloser, error) {
		blob, err := client.ContentStore().ReaderAt(ctx, ocispec.Descriptor{Digest: layer.Digest, Size: layer.Size})
		if err != nil {
			return nil, fmt.Errorf("cannot read the layer %s from containerd: %w", layer.Digest, err)
		}
		return struct {
			io.Reader
			io.Closer
		}{content.NewReader(blob), blob}, nil
	}
}

func (c *Containerd) origin(ctx context.Context, query image.Query, wanted image.Identity) (*origin, error) {
	client, err := c.Connect(ctx)
	if err != nil {
		return nil, err
	}
	held, err := c.locate(ctx, query, wanted)
	if err != nil {
		return nil, err
	}
	if !hasLayers(ctx, client, held) {
		return nil, image.Errorf(image.ErrNotFound, "containerd holds the image without its layers, so it can run only there")
	}
	from, err := portableOrigin(ctx, query, &layout.Portable{
		Root: held.Digest, OpenLayer: layerOpener(client), Close: func() error { return nil },
		Fetch: func(ctx context.Context, descriptor ocispec.Descriptor, _ bool) ([]byte, error) {
			return content.ReadBlob(ctx, client.ContentStore(), descriptor)
		},
	})
	if err == nil {
		from.name = query.Reference
	}
	return from, err
}

// openSnapshot mounts a read-only view, which also keeps the image from being collected.
func (c *Containerd) openSnapshot(
	ctx context.Context, client *containerd.Client, identity image.Identity,
) (_ *image.Content, err error) {
	snapshotter, err := c.Snapshotter(ctx)
	if err != nil {
		return nil, err
	}
	top, err := topSnapshot(ctx, client, identity)
	if err != nil {
		return nil, err
	}
	leased, release, err := c.lease(ctx, client)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, release())
		}
	}()
	mounts, err := client.SnapshotService(snapshotter).View(leased, "saltbridge-"+rand.Text(), top)
	if err != nil {
		return nil, err
	}
	if len(mounts) != 1 {
		return nil, fmt.Errorf("the snapshotter %s needs %d mounts", snapshotter, len(mounts))
	}
	root, err := unpacked.Mount(mounts[0], c.options.TempDir)
	if err != nil {
		return nil, err
	}
	return &image.Content{Merged: unpacked.Files(root, nil), Close: func() error { return errors.Join(root.Close(), release()) }}, nil
}
