package runtimes

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	chain "github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/image"
)

const (
	parallelDownloads = 3
	// criManagedLabel tells CRI that it has already given an image its other names.
	criManagedLabel = "io.cri-containerd.image"
)

// load gives the image its name last, so that the name never means half an image.
func (c *Containerd) load(ctx context.Context, query image.Query, from *origin) error {
	client, err := c.Connect(ctx)
	if err != nil {
		return err
	}
	snapshotter, err := c.Snapshotter(ctx)
	if err != nil {
		return err
	}
	diffIDs, err := parseDiffIDs(from.ID, from.documents[from.ID])
	if err != nil {
		return err
	}
	ctx, release, err := c.leaseSnapshots(ctx, client, snapshotter, diffIDs)
	if err != nil {
		return err
	}
	defer release() //nolint:errcheck // The lease expires by itself.
	pinned := query.Reference.Pinned(from.root.Digest).String()
	_, err = client.Pull(ctx, pinned,
		containerd.WithResolver(originResolver{from}), containerd.WithPlatformMatcher(platforms.Only(query.Platform)),
		containerd.WithPullLabels(labelsToKeep(ctx, client, pinned)), containerd.WithMaxConcurrentDownloads(parallelDownloads),
		containerd.WithPullUnpack, containerd.WithPullSnapshotter(snapshotter))
	if errdefs.IsFailedPrecondition(err) || err != nil && from.damagedLayers() > 0 {
		dropUnfinished(ctx, client, from.Layers)
	}
	if errdefs.IsFailedPrecondition(err) {
		return image.Errorf(image.ErrCorrupt, "%w", err)
	}
	if err != nil {
		return err
	}
	return setName(ctx, client, query.Reference.String(), from.root)
}

// dropUnfinished discards what containerd has received of the layers. It would
// resume from those bytes, damaged or not.
func dropUnfinished(ctx context.Context, client *containerd.Client, layers []image.Layer) {
	downloads, _ := client.ContentStore().ListStatuses(ctx) // What stays fails its digest, and is dropped then.
	for _, download := range downloads {
		isOurs := func(layer image.Layer) bool { return strings.HasSuffix(download.Ref, layer.Digest.String()) }
		if slices.ContainsFunc(layers, isOurs) {
			_ = client.ContentStore().Abort(ctx, download.Ref)
		}
	}
}

// storedManifest returns an index or manifest from the content store, or nil.
func (c *Containerd) storedManifest(ctx context.Context, wanted digest.Digest) []byte {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	client, err := c.Connect(ctx)
	if err != nil {
		return nil
	}
	if info, err := client.ContentStore().Info(ctx, wanted); err != nil || info.Size > image.MaxManifestBytes {
		return nil
	}
	data, _ := content.ReadBlob(ctx, client.ContentStore(), ocispec.Descriptor{Digest: wanted}) // The registry is asked instead.
	return data
}

// labelsToKeep returns a name's labels, such as the one that pins it against the kubelet's collector.
func labelsToKeep(ctx context.Context, client *containerd.Client, name string) map[string]string {
	old, err := client.ImageService().Get(ctx, name)
	if err != nil {
		return nil
	}
	delete(old.Labels, criManagedLabel)
	return old.Labels
}

func setName(ctx context.Context, client *containerd.Client, name string, target ocispec.Descriptor) error {
	record := images.Image{Name: name, Target: target, Labels: labelsToKeep(ctx, client, name)}
	_, err := client.ImageService().Create(ctx, record)
	if errdefs.IsAlreadyExists(err) {
		_, err = client.ImageService().Update(ctx, record)
	}
	return err
}

// originResolver lets containerd's client read from an origin.
type originResolver struct{ *origin }

func (r originResolver) Resolve(_ context.Context, name string) (string, ocispec.Descriptor, error) {
	return name, r.root, nil
}

func (r originResolver) Fetcher(context.Context, string) (remotes.Fetcher, error) { return r, nil }

func (r originResolver) Pusher(context.Context, string) (remotes.Pusher, error) {
	return nil, errdefs.ErrNotImplemented
}

func (r originResolver) Fetch(ctx context.Context, descriptor ocispec.Descriptor) (io.ReadCloser, error) {
	return r.open(ctx, descriptor.Digest)
}

// topSnapshot names the snapshot that holds the image with all its layers applied.
func topSnapshot(ctx context.Context, client *containerd.Client, identity image.Identity) (string, error) {
	diffIDs, err := diffIDsOf(ctx, client, identity)
	return chain.ChainID(diffIDs).String(), err
}

func diffIDsOf(ctx context.Context, client *containerd.Client, identity image.Identity) ([]digest.Digest, error) {
	data, err := content.ReadBlob(ctx, client.ContentStore(), ocispec.Descriptor{Digest: identity.ID})
	if errdefs.IsNotFound(err) {
		return nil, image.Errorf(image.ErrNotFound, "containerd does not hold the image %s", identity.ID)
	}
	if err != nil {
		return nil, err
	}
	return parseDiffIDs(identity.ID, data)
}

func parseDiffIDs(id digest.Digest, data []byte) ([]digest.Digest, error) {
	var config struct{ RootFS ocispec.RootFS }
	if err := json.Unmarshal(data, &config); err != nil {
		return nil, image.Errorf(image.ErrCorrupt, "cannot parse the configuration %s: %w", id, err)
	}
	return config.RootFS.DiffIDs, nil
}

func (c *Containerd) unpacked(ctx context.Context, client *containerd.Client, identity image.Identity) (bool, error) {
	snapshotter, err := c.Snapshotter(ctx)
	if err != nil {
		return false, err
	}
	top, err := topSnapshot(ctx, client, identity)
	if err != nil || top == "" {
		return err == nil, err
	}
	_, err = client.SnapshotService(snapshotter).Stat(ctx, top)
	if errdefs.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

func (c *Containerd) usable(ctx context.Context, query image.Query, identity image.Identity) (bool, error) {
	client, err := c.Connect(ctx)
	if err != nil {
		return false, err
	}
	if unpacked, err := c.unpacked(ctx, client, identity); !unpacked {
		return false, err
	}
	// CRI may only be a moment behind another client, and that is no change.
	short, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if err = c.awaitKubeletFinds(short, client, query, identity); err != nil && short.Err() != nil {
		return false, ctx.Err()
	}
	return err == nil, err
}

func (c *Containerd) makeUsable(ctx context.Context, query image.Query, identity image.Identity) error {
	client, err := c.Connect(ctx)
	if err != nil {
		return err
	}
	record, err := client.ImageService().Get(ctx, query.Reference.String())
	if err != nil {
		return err
	}
	unpacked, err := c.unpacked(ctx, client, identity)
	if err == nil && !unpacked {
		err = c.unpack(ctx, client, record, identity, query.Platform)
	}
	if err != nil {
		return err
	}
	if found, err := c.kubeletFinds(ctx, client, query, identity); found || err != nil {
		return err
	}
	// CRI forgets an image that it could not use at the time; an update makes it look again.
	if _, err := client.ImageService().Update(ctx, record, "labels."+criManagedLabel); err != nil {
		return err
	}
	return c.awaitKubeletFinds(ctx, client, query, identity)
}

func (c *Containerd) unpack(
	ctx context.Context, client *containerd.Client, record images.Image, identity image.Identity, platform image.Platform,
) error {
	snapshotter, err := c.Snapshotter(ctx)
	if err != nil {
		return err
	}
	diffIDs, err := diffIDsOf(ctx, client, identity)
	if err != nil {
		return err
	}
	ctx, release, err := c.leaseSnapshots(ctx, client, snapshotter, diffIDs)
	if err != nil {
		return err
	}
	defer release() //nolint:errcheck // The lease expires by itself.
	if err := containerd.NewImageWithPlatform(client, record, platforms.Only(platform)).Unpack(ctx, snapshotter); err != nil {
		return fmt.Errorf("cannot unpack it: %w", err)
	}
	return nil
}
