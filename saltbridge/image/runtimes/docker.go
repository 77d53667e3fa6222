package runtimes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/containerd/errdefs"
	dockerimage "github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"
	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/image"
)

// Docker is the Docker engine.
type Docker struct {
	options Options
	client  atomic.Pointer[client.Client]
}

// Name implements Runtime.
func (d *Docker) Name() image.Via { return image.ViaDocker }

// Connect returns the shared client once the engine has answered. The caller
// does not close it.
func (d *Docker) Connect(ctx context.Context) (*client.Client, error) {
	engine, err := d.connect(ctx)
	if err != nil {
		return nil, unreachable(ctx, "Docker", d.options.DockerHost, err)
	}
	return engine, nil
}

func (d *Docker) connect(ctx context.Context) (*client.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if engine := d.client.Load(); engine != nil {
		_, err := engine.Ping(ctx)
		return engine, err
	}
	engine, err := client.NewClientWithOpts(
		client.WithTLSClientConfigFromEnv(), client.WithHost(d.options.DockerHost), client.WithAPIVersionNegotiation())
	if err != nil {
		return nil, err
	}
	answer, err := engine.Ping(ctx)
	if err == nil {
		// A client reads its version without a lock, so it is shared only once that is settled.
		engine.NegotiateAPIVersionPing(answer)
	}
	if err != nil || !d.client.CompareAndSwap(nil, engine) {
		_ = engine.Close()
	}
	return d.client.Load(), err
}

// Resolve implements image.Source.
func (d *Docker) Resolve(ctx context.Context, query image.Query) (image.Identity, error) {
	ref := query.Reference.Canonical()
	found, err := d.inspect(ctx, ref.String())
	if err != nil {
		return image.Identity{}, err
	}
	built := image.Platform{OS: found.Os, Architecture: found.Architecture, Variant: found.Variant}
	if err := image.CheckPlatform(built, query.Platform); err != nil {
		return image.Identity{}, fmt.Errorf("cannot use Docker's %s: %w", ref, err)
	}
	identity := image.Identity{Digest: ref.Digest, ID: digest.Digest(found.ID)}
	if identity.Digest == "" {
		identity.Digest = repoDigest(found, ref)
	}
	return identity, nil
}

// repoDigest returns the image's digest in the reference's repository, or else its ID.
func repoDigest(found dockerimage.InspectResponse, ref image.Reference) digest.Digest {
	for _, text := range slices.Sorted(slices.Values(found.RepoDigests)) {
		if pinned, err := image.ParseReference(text); err == nil && pinned.Name() == ref.Name() {
			return pinned.Digest
		}
	}
	return digest.Digest(found.ID)
}

func (d *Docker) inspect(ctx context.Context, name string) (dockerimage.InspectResponse, error) {
	engine, err := d.Connect(ctx)
	if err != nil {
		return dockerimage.InspectResponse{}, err
	}
	found, err := engine.ImageInspect(ctx, name)
	switch {
	case errdefs.IsNotFound(err):
		return found, image.Errorf(image.ErrNotFound, "Docker does not hold %s", name)
	case err != nil:
		return found, unreachable(ctx, "Docker", d.options.DockerHost, err)
	}
	return found, nil
}

func (d *Docker) held(ctx context.Context, query image.Query) (image.Identity, error) {
	return d.Resolve(ctx, query)
}

func (d *Docker) locate(ctx context.Context, query image.Query, wanted image.Identity) (image.Identity, error) {
	found, err := d.inspect(ctx, wanted.ID.String())
	if errors.Is(err, image.ErrNotFound) {
		query.Reference = query.Reference.Pinned(wanted.Digest)
		return d.Resolve(ctx, query)
	}
	return image.Identity{Digest: repoDigest(found, query.Reference), ID: digest.Digest(found.ID)}, err
}

func (d *Docker) addName(ctx context.Context, query image.Query, wanted image.Identity) error {
	engine, err := d.Connect(ctx)
	if err != nil {
		return err
	}
	found, err := d.locate(ctx, query, wanted)
	if err != nil {
		return err
	}
	return engine.ImageTag(ctx, found.ID.String(), query.Reference.String())
}

// Docker lists an image only once it is unpacked.
func (d *Docker) usable(context.Context, image.Query, image.Identity) (bool, error) { return true, nil }
func (d *Docker) makeUsable(context.Context, image.Query, image.Identity) error     { return nil }
