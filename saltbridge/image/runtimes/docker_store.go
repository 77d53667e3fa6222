package runtimes

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/containerd/containerd/v2/core/images"
	dockerimage "github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/image"
)

// This file is for a Docker that keeps its images in containerd. It calls an
// image by the digest of its index or manifest, holds any number of its
// platforms, and does not tell the digest of the configuration, which is the
// image's ID everywhere else.

// identifyInStore finds the platform's part of an image.
func (d *Docker) identifyInStore(ctx context.Context, found dockerimage.InspectResponse, platform image.Platform) (DockerImage, error) {
	var listed []ocispec.Descriptor
	isPresent := map[digest.Digest]bool{}
	for _, summary := range found.Manifests {
		if summary.ImageData == nil {
			continue
		}
		summary.Descriptor.Platform = &summary.ImageData.Platform
		listed = append(listed, summary.Descriptor)
		// A pull skips the layers that another image has unpacked already.
		isPresent[summary.Descriptor.Digest] = summary.Available || summary.ImageData.Size.Unpacked > 0
	}
	manifest, err := image.PickPlatform(listed, platform)
	if err != nil {
		return DockerImage{}, err
	}
	held := DockerImage{Handle: found.ID, Manifest: &manifest}
	lacking := image.Errorf(image.ErrNotFound, "it lacks the content for %s", image.FormatPlatform(platform))
	// Docker 28 does not say that an image without its layers is unpacked.
	var toAsk *Containerd
	if !isPresent[manifest.Digest] {
		if toAsk, err = d.storeOf(ctx, held); err != nil {
			return DockerImage{}, lacking
		}
	}
	// With the platform in the descriptor, only the manifest is asked for.
	held.Identity, err = image.Identify(ctx, manifest, platform, func(ctx context.Context, _ ocispec.Descriptor, _ bool) ([]byte, error) {
		return d.readManifest(ctx, held)
	})
	held.Digest = found.Descriptor.Digest
	if toAsk != nil && (err != nil || !toAsk.hasUnpacked(ctx, held.Identity)) {
		return DockerImage{}, lacking
	}
	return held, err
}

func (d *Docker) readManifest(ctx context.Context, held DockerImage) ([]byte, error) {
	wanted := held.Manifest.Digest
	if store, err := d.storeOf(ctx, held); err == nil {
		if data := store.storedManifest(ctx, wanted); data != nil {
			return data, nil
		}
	}
	if data := d.options.Registry.Manifests.Find(ctx, wanted); data != nil {
		return data, nil
	}
	data, err := d.exportManifest(ctx, held)
	if err != nil {
		return nil, fmt.Errorf("cannot read its manifest from Docker's export: %w", err)
	}
	d.options.Registry.Manifests.Keep(wanted, data)
	return data, nil
}

// exportManifest breaks "docker save" off once the manifest has come.
func (d *Docker) exportManifest(ctx context.Context, held DockerImage) ([]byte, error) {
	engine, err := d.Connect(ctx)
	if err != nil {
		return nil, err
	}
	saved, err := engine.ImageSave(ctx, []string{held.Handle}, held.onlyItsPlatform()...)
	if err != nil {
		return nil, err
	}
	defer saved.Close()
	for archive := tar.NewReader(saved); ; {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil, image.Errorf(image.ErrNotFound, "it lacks %s", held.Manifest.Digest)
		case err != nil:
			return nil, err
		case header.Name == blobPath(held.Manifest.Digest):
			return io.ReadAll(io.LimitReader(archive, image.MaxManifestBytes))
		}
	}
}

func (i DockerImage) onlyItsPlatform() []client.ImageSaveOption {
	if i.Manifest == nil {
		return nil
	}
	return []client.ImageSaveOption{client.ImageSaveWithPlatforms(*i.Manifest.Platform)}
}

// storeOf returns the containerd in which Docker keeps the image, if this process can use it.
func (d *Docker) storeOf(ctx context.Context, held DockerImage) (*Containerd, error) {
	if held.Manifest == nil || !d.isLocal() {
		return nil, errors.New("it does not keep the image in a containerd on this host")
	}
	// Asking Docker where that is takes longer than all the rest.
	if last := d.lastStore.Load(); last != nil && last.hasContent(ctx, held.Manifest.Digest) {
		return last, nil
	}
	store, err := d.findStore(ctx)
	if err != nil {
		return nil, err
	}
	if !store.hasContent(ctx, held.Manifest.Digest) {
		return nil, fmt.Errorf("the image cannot be read from its containerd at %s", store.options.ContainerdAddress)
	}
	d.lastStore.Store(store)
	return store, nil
}

func (d *Docker) findStore(ctx context.Context) (*Containerd, error) {
	engine, err := d.Connect(ctx)
	if err != nil {
		return nil, err
	}
	info, err := engine.Info(ctx)
	if err != nil {
		return nil, err
	}
	if info.Containerd == nil {
		return nil, errors.New("it does not say where its containerd is")
	}
	options := d.options
	options.ContainerdAddress = strings.TrimPrefix(info.Containerd.Address, "unix://")
	options.ContainerdNamespace = info.Containerd.Namespaces.Containers
	// A containerd says what to mount, and a rootless one has other owners on disk than the image.
	if !belongsToRoot(options.ContainerdAddress) || slices.Contains(info.SecurityOptions, "name=rootless") {
		return nil, fmt.Errorf("its containerd at %s is not one of root's on this host", options.ContainerdAddress)
	}
	key := [...]string{options.ContainerdAddress, options.ContainerdNamespace, info.Driver}
	store, _ := d.stores.LoadOrStore(key, &Containerd{options: options, snapshotter: info.Driver})
	return store.(*Containerd), nil
}

func belongsToRoot(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Sys().(*syscall.Stat_t).Uid == 0
}

// usesStore asks the engine, for when there is no image to tell by.
func usesStore(ctx context.Context, engine *client.Client) (bool, error) {
	info, err := engine.Info(ctx)
	return slices.Contains(info.DriverStatus, [2]string{"driver-type", "io.containerd.snapshotter.v1"}), err
}

// usable holds wherever Docker's containerd cannot be asked. The classic store
// lists an image only once it is unpacked, and the other unpacks it for its first container.
func (d *Docker) usable(ctx context.Context, query image.Query, identity image.Identity) (bool, error) {
	store, _, err := d.storeThatMustUnpack(ctx, query, identity)
	return store == nil && err == nil, err
}

func (d *Docker) makeUsable(ctx context.Context, query image.Query, identity image.Identity) error {
	store, held, err := d.storeThatMustUnpack(ctx, query, identity)
	if store == nil {
		return err
	}
	client, err := store.Connect(ctx)
	if err != nil {
		return err
	}
	return store.unpack(ctx, client, images.Image{Target: *held.Manifest}, held.Identity, query.Platform)
}

func (d *Docker) storeThatMustUnpack(ctx context.Context, query image.Query, identity image.Identity) (*Containerd, DockerImage, error) {
	if identity.Layers == nil {
		return nil, DockerImage{}, nil // The classic store names none.
	}
	held, err := d.Find(ctx, query, identity)
	if err != nil {
		return nil, held, err
	}
	store, unreachable := d.storeOf(ctx, held)
	if unreachable != nil {
		return nil, held, ctx.Err()
	}
	client, err := store.Connect(ctx)
	if err != nil {
		return nil, held, err
	}
	if unpacked, err := store.unpacked(ctx, client, held.Identity); unpacked || err != nil {
		return nil, held, err
	}
	return store, held, nil
}

func (c *Containerd) hasContent(ctx context.Context, wanted digest.Digest) bool {
	client, err := c.Connect(ctx)
	if err == nil {
		_, err = client.ContentStore().Info(ctx, wanted)
	}
	return err == nil
}

func (c *Containerd) hasUnpacked(ctx context.Context, identity image.Identity) bool {
	client, err := c.Connect(ctx)
	if err != nil {
		return false
	}
	unpacked, err := c.unpacked(ctx, client, identity)
	return unpacked && err == nil
}
