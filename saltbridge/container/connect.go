package container

import (
	"context"
	"time"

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

// Reconnect is Connect for a run to adopt. It waits for the engine, which after
// a reboot may come up later than this process.
func Reconnect(ctx context.Context, set *runtimes.Set, runtime image.Via, progress func(string)) (engine Engine, err error) {
	err = persist(ctx, progress, func(error) bool { return true }, func() error {
		engine, err = Connect(ctx, set, runtime)
		return err
	})
	return engine, err
}

// persist repeats step for as long as its error is an outage.
func persist(ctx context.Context, progress func(string), isOutage func(error) bool, step func() error) error {
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := step()
		if err == nil || ctx.Err() != nil || !isOutage(err) {
			return err
		}
		progress("Waiting for the engine: " + err.Error())
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}
