package container

import (
	"context"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/runtimes"
)

// Connect returns the Engine for one run.
func Connect(ctx context.Context, set *runtimes.Set, runtime image.Via) (Engine, error) {
	if runtime == image.ViaDocker {
		api, err := set.Docker.Connect(ctx)
		return &dockerEngine{api: api, ids: map[string]string{}}, err
	}
	api, err := set.Containerd.Connect(ctx)
	if err != nil {
		return nil, err
	}
	snapshotter, err := set.Containerd.Snapshotter(ctx)
	return &containerdEngine{api: api, snapshotter: snapshotter}, err
}
