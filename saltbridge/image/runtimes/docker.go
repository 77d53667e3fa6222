package runtimes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/containerd/errdefs"
	dockerimage "github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/versions"
	"github.com/docker/docker/client"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/image"
)

// Docker is the Docker engine.
type Docker struct {
	options Options
	client  atomic.Pointer[client.Client]
	// stores holds each *Containerd in which Docker has kept its images.
	stores    sync.Map
	lastStore atomic.Pointer[Containerd]
}

// DockerImage is one platform of an image that Docker holds.
type DockerImage struct {
	image.Identity
	// Handle is what Docker calls the image's ID.
	Handle string
	// Manifest is set if Docker keeps the image in containerd. It names the platform.
	Manifest *ocispec.Descriptor

	inspected dockerimage.InspectResponse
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

func (d *Docker) isLocal() bool { return strings.HasPrefix(d.options.DockerHost, "unix://") }

// Resolve implements image.Source.
func (d *Docker) Resolve(ctx context.Context, query image.Query) (image.Identity, error) {
	ref := query.Reference.Canonical()
	held, err := d.lookUp(ctx, query, ref.String())
	if err == nil && ref.Digest != "" {
		held.Digest = ref.Digest
	}
	return held.Identity, err
}

// lookUp finds the query's platform of what Docker knows by a name or a handle.
func (d *Docker) lookUp(ctx context.Context, query image.Query, name string) (DockerImage, error) {
	found, err := d.inspect(ctx, name)
	if err != nil {
		return DockerImage{}, err
	}
	var held DockerImage
	if found.Descriptor != nil {
		held, err = d.identifyInStore(ctx, found, query.Platform)
	} else {
		held.Identity, held.Handle = image.Identity{Digest: repoDigest(found, query.Reference), ID: digest.Digest(found.ID)}, found.ID
		err = image.CheckPlatform(image.Platform{OS: found.Os, Architecture: found.Architecture, Variant: found.Variant}, query.Platform)
	}
	if err != nil {
		return DockerImage{}, fmt.Errorf("cannot use Docker's %s: %w", name, err)
	}
	held.inspected = found
	return held, nil
}

// Find returns that very image, under whichever name Docker holds it.
func (d *Docker) Find(ctx context.Context, query image.Query, wanted image.Identity) (DockerImage, error) {
	// The classic store knows the ID. The other knows the digest, unless loading
	// has given the image a new manifest.
	names := []string{wanted.ID.String(), wanted.Digest.String(), query.Reference.Canonical().String()}
	for _, name := range slices.Compact(names) {
		held, err := d.lookUp(ctx, query, name)
		switch {
		case errors.Is(err, image.ErrNotFound):
		case err != nil, held.Is(wanted), wanted.Is(held.Identity):
			return held, err
		}
	}
	return DockerImage{}, image.Errorf(image.ErrNotFound, "Docker does not hold %s", query.Reference.Pinned(wanted.Digest))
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
	var options []client.ImageInspectOption
	if versions.GreaterThanOrEqualTo(engine.ClientVersion(), "1.48") {
		options = append(options, client.ImageInspectWithManifests(true))
	}
	found, err := engine.ImageInspect(ctx, name, options...)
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
	held, err := d.Find(ctx, query, wanted)
	return held.Identity, err
}

func (d *Docker) addName(ctx context.Context, query image.Query, wanted image.Identity) error {
	engine, err := d.Connect(ctx)
	if err != nil {
		return err
	}
	held, err := d.Find(ctx, query, wanted)
	if err != nil {
		return err
	}
	return engine.ImageTag(ctx, held.Handle, query.Reference.String())
}
