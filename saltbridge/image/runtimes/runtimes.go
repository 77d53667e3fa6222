// Package runtimes connects to Docker and containerd, reads the images that
// they hold, and puts images into them.
package runtimes

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/registry"
	"saltbridge/saltbridge/image/store"
)

const (
	// answerTimeout bounds the first question to a runtime, so that a hung one
	// does not keep an image from being found elsewhere.
	answerTimeout = 10 * time.Second
	// cleanupTimeout bounds what is done after a call's context has ended.
	cleanupTimeout = 30 * time.Second
)

// Options say where the runtimes and registries are.
type Options struct {
	DockerHost                             string
	ContainerdAddress, ContainerdNamespace string
	// Default is the runtime for calls that name none; with image.ViaAuto it is detected.
	Default image.Via
	// InstanceID labels what is made in a runtime.
	InstanceID string
	// TempDir holds unnamed files as large as an image.
	TempDir  string
	Registry *registry.Source
	// Store opens the image store, whose table says what each tag means.
	Store func() (*store.Store, error)
}

// Runtime is a *Docker or a *Containerd.
type Runtime interface {
	image.Source
	Name() image.Via

	// held is Resolve, but finds only what the kubelet would find under the name.
	held(ctx context.Context, query image.Query) (image.Identity, error)
	// locate finds an image under any name.
	locate(ctx context.Context, query image.Query, wanted image.Identity) (image.Identity, error)
	// addName gives the query's name to an image that locate finds.
	addName(ctx context.Context, query image.Query, wanted image.Identity) error
	// origin opens an image that locate finds, for the other runtime.
	origin(ctx context.Context, query image.Query, wanted image.Identity) (*origin, error)
	// usable reports whether a container can start from a held image.
	usable(ctx context.Context, query image.Query, identity image.Identity) (bool, error)
	// makeUsable finishes what a held image lacks for that, and checks it.
	makeUsable(ctx context.Context, query image.Query, identity image.Identity) error
	// pullItself has the runtime fetch the image with its own settings.
	pullItself(ctx context.Context, query image.Query) error
	// load copies an image into the runtime, under the query's name.
	load(ctx context.Context, query image.Query, from *origin) error
	// planRemoval returns nil if the runtime lacks the name.
	planRemoval(ctx context.Context, name image.Reference) (*Removal, error)
	// removeName deletes the image too, if that was its last name.
	removeName(ctx context.Context, name string) error
}

// Set is this host's runtimes. Connections are made on first use and kept.
type Set struct {
	Docker     *Docker
	Containerd *Containerd

	options Options
	// others maps a socket to a *Containerd that only the kubelet uses.
	others sync.Map
}

// New contacts nothing.
func New(options Options) *Set {
	set := &Set{Docker: &Docker{options: options}, Containerd: &Containerd{options: options}, options: options}
	if options.Registry != nil {
		options.Registry.Manifests.Elsewhere = set.Containerd.storedManifest
	}
	return set
}

// Sources gives the image store its sources.
func (s *Set) Sources() image.Sources {
	return image.Sources{Registry: s.options.Registry, Docker: puller{s.Docker, s}, Containerd: puller{s.Containerd, s}}
}

// Registry is the source that the set downloads from.
func (s *Set) Registry() *registry.Source { return s.options.Registry }

// puller is a runtime as the image store wants it.
type puller struct {
	Runtime
	set *Set
}

func (p puller) Pull(ctx context.Context, query image.Query) error {
	if _, err := p.set.Choose(ctx, p.Name()); err != nil {
		return err
	}
	return p.set.newPlacement(p.Runtime, image.Request{Query: query}).pullVerified(ctx)
}

func (s *Set) siblingOf(runtime Runtime) Runtime {
	if runtime.Name() == image.ViaDocker {
		return s.Containerd
	}
	return s.Docker
}

// Choose returns the named runtime, once it has answered. For image.ViaAuto it
// takes the one that the kubelet would use: Docker brings a containerd of its
// own, so containerd comes first only when it runs pods.
func (s *Set) Choose(ctx context.Context, name image.Via) (Runtime, error) {
	if name == image.ViaAuto || name == "" {
		name = s.options.Default
	}
	switch name {
	case image.ViaDocker:
		_, err := s.Docker.Connect(ctx)
		return s.Docker, err
	case image.ViaContainerd:
		_, err := s.Containerd.Connect(ctx)
		return s.Containerd, err
	}
	_, noContainerd := s.Containerd.Connect(ctx)
	if noContainerd == nil && s.Containerd.runsPods(ctx) {
		return s.Containerd, nil
	}
	_, noDocker := s.Docker.Connect(ctx)
	switch {
	case noDocker == nil:
		return s.Docker, nil
	case noContainerd == nil:
		return s.Containerd, nil
	}
	return nil, fmt.Errorf("cannot find a container runtime: %w; %w", noDocker, noContainerd)
}

// unreachable describes a runtime that did not answer, unless the caller gave up first.
func unreachable(ctx context.Context, runtime, address string, cause error) error {
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("still waiting for %s at %s: %w", runtime, address, ctx.Err())
	case errors.Is(cause, context.DeadlineExceeded):
		return image.Errorf(image.ErrUnavailable, "%s at %s did not answer within %v", runtime, address, answerTimeout)
	}
	return image.Errorf(image.ErrNoRuntime, "cannot reach %s at %s: %v", runtime, address, cause)
}
