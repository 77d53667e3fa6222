package container

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/client"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// errBusy is a container that an earlier request is still making or removing.
var errBusy = errors.New("the engine is still busy with the container")

type dockerEngine struct {
	api *client.Client
	// ids maps a run's name to its container.
	ids map[string]string
	// createdHere is false for a container that a dead process may have started.
	createdHere bool
	// wentAway is true once the engine has broken off a wait.
	wentAway bool
	// unfinished is true if the container had not exited when it was last inspected.
	unfinished bool
	// podman is nil until the engine was asked what it is.
	podman *bool
}

func (d *dockerEngine) create(ctx context.Context, run *Run, spec *Spec) error {
	config, host := dockerConfig(run, spec)
	host.Binds, host.Mounts = d.binds(spec)
	var platform *ocispec.Platform
	if spec.Manifest != nil {
		platform = spec.Manifest.Platform
	}
	made, err := d.api.ContainerCreate(ctx, config, host, nil, platform, run.Name)
	if err != nil {
		return err
	}
	d.ids[run.Name], d.createdHere = made.ID, true
	if spec.Manifest == nil {
		return nil
	}
	// An index may list several images for one platform, and a signature may cover only one.
	info, err := d.api.ContainerInspect(ctx, made.ID)
	if used := info.ImageManifestDescriptor; err == nil && used != nil && used.Digest != spec.Manifest.Digest {
		return fmt.Errorf("of the index's images Docker took %s, want %s; name that one by its digest", used.Digest, spec.Manifest.Digest)
	}
	return err
}

// find looks the container up by its labels.
func (d *dockerEngine) find(ctx context.Context, run *Run) (string, error) {
	if id, ok := d.ids[run.Name]; ok {
		return id, nil
	}
	found, err := d.api.ContainerList(ctx, container.ListOptions{All: true, Filters: filters.NewArgs(
		filters.Arg("label", InstanceLabel+"="+run.Instance), filters.Arg("label", RunLabel+"="+run.Name))})
	if err != nil {
		return "", err
	}
	if len(found) == 0 {
		return "", errdefs.ErrNotFound
	}
	d.ids[run.Name] = found[0].ID
	return found[0].ID, nil
}

func (d *dockerEngine) inspect(ctx context.Context, run *Run) (status, error) {
	var info container.InspectResponse
	id, err := d.find(ctx, run)
	if err == nil {
		info, err = d.api.ContainerInspect(ctx, id)
	}
	hasExited := err == nil && (info.State.Status == container.StateExited || info.State.Status == podmanStopped)
	d.unfinished = err == nil && !hasExited
	switch {
	case errdefs.IsNotFound(err):
		return status{phase: gone}, nil
	case err != nil:
		return status{}, err
	case info.State.Running, info.State.Status == podmanStopping:
		return status{phase: running}, nil
	case info.State.Status == container.StateCreated && isSet(info.State.StartedAt):
		// Podman sets a container up again for an attach that comes just after its exit.
		return status{}, fmt.Errorf("the engine has forgotten its exit code: %w", ErrLost)
	case hasExited && !isSet(info.State.FinishedAt):
		// After a power cut, Podman says that it has exited with 0.
		return status{}, fmt.Errorf("the engine did not see it end, as after a reboot: %w", ErrLost)
	case info.State.Status == container.StateCreated && !d.createdHere:
		return status{phase: created}, d.checkStillSetUp(ctx, id)
	case info.State.Status == container.StateCreated:
		return status{phase: created}, nil
	case hasExited:
		return status{phase: exited, exit: Exit{Code: info.State.ExitCode, OutOfMemory: info.State.OOMKilled}}, nil
	}
	return status{phase: gone}, nil
}

// isSet reports whether a time in a container's state has come.
func isSet(timestamp string) bool {
	when, err := time.Parse(time.RFC3339Nano, timestamp)
	return err == nil && !when.IsZero()
}

func (d *dockerEngine) start(ctx context.Context, run *Run) error {
	if !d.createdHere {
		if err := d.checkSameEngine(ctx, d.ids[run.Name]); err != nil {
			return err
		}
	}
	err := d.api.ContainerStart(ctx, d.ids[run.Name], container.StartOptions{})
	if err == nil || !d.isOutage(err) {
		return err
	}
	// Docker notes a start only after the command has begun, so "created" no
	// longer proves anything.
	return fmt.Errorf("the engine went away meanwhile (%s): %w", err.Error(), ErrLost)
}

// checkSameEngine proves that the engine has not restarted since it made the
// container, and so cannot have forgotten a start. Its events die with it.
func (d *dockerEngine) checkSameEngine(ctx context.Context, id string) error {
	if podman, err := d.isPodman(ctx); podman || err != nil {
		return err // checkStillSetUp has the proof for Podman.
	}
	info, err := d.api.Info(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	seen, ended := d.api.Events(ctx, events.ListOptions{Since: "1", Until: info.SystemTime, Filters: filters.NewArgs(
		filters.Arg("container", id), filters.Arg("event", string(events.ActionCreate)))})
	select {
	case <-seen:
		return nil
	case err = <-ended:
	}
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("the engine may have restarted while starting it: %w", ErrLost)
	}
	return err
}

func (d *dockerEngine) wait(ctx context.Context, run *Run) error {
	done, failed := d.api.ContainerWait(ctx, d.ids[run.Name], container.WaitConditionNotRunning)
	select {
	case <-done:
		return nil
	case err := <-failed:
		if errdefs.IsNotFound(err) {
			return nil
		}
		d.wentAway = d.wentAway || ctx.Err() == nil
		// The client turns a broken answer into bare text.
		return fmt.Errorf("%w: %w", errdefs.ErrUnavailable, err)
	}
}

func (d *dockerEngine) signal(ctx context.Context, run *Run, name string) error {
	id, err := d.find(ctx, run)
	if err != nil {
		return err
	}
	return d.api.ContainerKill(ctx, id, name)
}

func (d *dockerEngine) keepsExit() bool { return true }

func (d *dockerEngine) remove(ctx context.Context, run *Run) error {
	id, err := d.find(ctx, run)
	if err == nil {
		err = d.api.ContainerRemove(ctx, id, container.RemoveOptions{Force: true, RemoveVolumes: true})
	}
	switch {
	case errdefs.IsNotFound(err):
		return nil
	case errdefs.IsConflict(err):
		return fmt.Errorf("%w: %w", errBusy, err)
	}
	return err
}

func (d *dockerEngine) isOutage(err error) bool {
	var network *net.OpError
	return client.IsErrConnectionFailed(err) || errdefs.IsUnavailable(err) || errors.As(err, &network) ||
		errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) || errors.Is(err, errBusy)
}
