package container

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	cgroup1 "github.com/containerd/cgroups/v3/cgroup1/stats"
	cgroup2 "github.com/containerd/cgroups/v3/cgroup2/stats"
	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"
	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/containerd/platforms"
	"github.com/containerd/typeurl/v2"
	"golang.org/x/sys/unix"
)

// containerdEngine gives a run's container, snapshot and lease the run's name.
type containerdEngine struct {
	api         *containerd.Client
	snapshotter string
	// deleted is the run whose task containerd was seen to delete, shim and all.
	deleted string
}

func (c *containerdEngine) create(ctx context.Context, run *Run, spec *Spec) error {
	image, err := c.image(ctx, spec)
	if err != nil {
		return err
	}
	described, err := image.Spec(ctx)
	if err != nil {
		return err
	}
	if len(commandLine(spec, described.Config)) == 0 {
		return errors.New("the image has no command, and none is given")
	}
	if wantsInit(spec) {
		if spec, err = withInit(spec, commandLine(spec, described.Config)); err != nil {
			return err
		}
	}
	if err := writeNameFiles(run, spec); err != nil {
		return err
	}
	options := append(specOptions(run, spec, image, described.Config), c.withVolumes(run, described.Config.Volumes), withParentsFirst)
	// The client's own lease has a random id, which a crash would orphan.
	if _, err := c.api.LeasesService().Create(ctx, leases.WithID(run.Name), leases.WithExpiration(time.Hour)); err != nil {
		return err
	}
	made, err := c.api.NewContainer(leases.WithLease(ctx, run.Name), run.Name,
		containerd.WithSnapshotter(c.snapshotter),
		containerd.WithNewSnapshot(run.Name, image),
		containerd.WithContainerLabels(run.labels(spec)),
		containerd.WithNewSpec(options...))
	if err != nil {
		return err
	}
	return createTask(ctx, made, fifosOf(run, spec.Secrets.Stdin != ""))
}

func (c *containerdEngine) image(ctx context.Context, spec *Spec) (containerd.Image, error) {
	platform, err := platforms.Parse(spec.Platform)
	if err != nil {
		return nil, err
	}
	record, err := c.api.ImageService().Get(ctx, spec.Image)
	if err != nil {
		return nil, err
	}
	image := containerd.NewImageWithPlatform(c.api, record, platforms.Only(platform))
	if spec.ImageID == "" {
		return image, nil
	}
	config, err := image.Config(ctx)
	if err == nil && config.Digest.String() != spec.ImageID {
		err = errors.New("its name was given to another image after its signature was checked; call again")
	}
	return image, err
}

func (c *containerdEngine) inspect(ctx context.Context, run *Run) (status, error) {
	answer, err := c.api.TaskService().Get(ctx, &tasks.GetRequest{ContainerID: run.Name})
	switch err = errgrpc.ToNative(err); {
	case errdefs.IsNotFound(err):
		return status{phase: gone}, nil
	case err != nil:
		return status{}, err
	}
	switch answer.Process.Status {
	case task.Status_CREATED:
		return status{phase: created}, nil
	case task.Status_STOPPED:
		killed, err := c.outOfMemory(ctx, run)
		return status{phase: exited, exit: Exit{Code: int(answer.Process.ExitStatus), OutOfMemory: killed}}, err
	}
	return status{phase: running}, nil
}

// outOfMemory reads the cgroup's counter, which unlike containerd's event is
// still there for a process that was not listening.
func (c *containerdEngine) outOfMemory(ctx context.Context, run *Run) (bool, error) {
	answer, err := c.api.TaskService().Metrics(ctx, &tasks.MetricsRequest{Filters: []string{"id==" + run.Name}})
	if err != nil || len(answer.Metrics) == 0 {
		return false, errgrpc.ToNative(err)
	}
	data := answer.Metrics[0].Data
	if v2 := new(cgroup2.Metrics); typeurl.Is(data, v2) {
		err := typeurl.UnmarshalTo(data, v2)
		return v2.GetMemoryEvents().GetOomKill() > 0, err
	}
	v1 := new(cgroup1.Metrics)
	err = typeurl.UnmarshalTo(data, v1)
	return v1.GetMemoryOomControl().GetOomKill() > 0, err
}

func (c *containerdEngine) start(ctx context.Context, run *Run) error {
	_, err := c.api.TaskService().Start(ctx, &tasks.StartRequest{ContainerID: run.Name})
	if err == nil {
		return nil
	}
	// A task starts only once, and a dead process's request may have done it.
	now, inspectErr := c.inspect(ctx, run)
	switch {
	case inspectErr != nil:
		return inspectErr
	case now.phase == running, now.phase == exited, alreadyStarted.MatchString(err.Error()):
		return nil
	}
	return errgrpc.ToNative(err)
}

// alreadyStarted is runc's word on a task that the shim still calls created,
// because the request that started it was canceled half way.
var alreadyStarted = regexp.MustCompile(`cannot start (an already running container|a container that has stopped)`)

func (c *containerdEngine) wait(ctx context.Context, run *Run) error {
	_, err := c.api.TaskService().Wait(ctx, &tasks.WaitRequest{ContainerID: run.Name})
	return unlessAbsent(errgrpc.ToNative(err))
}

func (c *containerdEngine) signal(ctx context.Context, run *Run, name string) error {
	request := &tasks.KillRequest{ContainerID: run.Name, Signal: uint32(unix.SignalNum(name)), All: name == "SIGKILL"}
	_, err := c.api.TaskService().Kill(ctx, request)
	return errgrpc.ToNative(err)
}

// saveLogs deletes the task, which waits for the shim to drain its pipes.
func (c *containerdEngine) saveLogs(ctx context.Context, run *Run) error {
	_, err := c.api.TaskService().Delete(ctx, &tasks.DeleteTaskRequest{ContainerID: run.Name})
	if err == nil {
		c.deleted = run.Name
	}
	return unlessAbsent(errgrpc.ToNative(err))
}

func (c *containerdEngine) remove(ctx context.Context, run *Run) error {
	if err := c.removeTask(ctx, run); err != nil {
		return fmt.Errorf("cannot end its task: %w", err)
	}
	if err := unlessAbsent(c.api.ContainerService().Delete(ctx, run.Name)); err != nil {
		return err
	}
	if err := unlessAbsent(c.api.SnapshotService(c.snapshotter).Remove(ctx, run.Name)); err != nil {
		return err
	}
	if err := removeHostFiles(run); err != nil {
		return err
	}
	return unlessAbsent(c.api.LeasesService().Delete(ctx, leases.Lease{ID: run.Name}))
}

func (c *containerdEngine) removeTask(ctx context.Context, run *Run) error {
	if run.Finished && c.deleted == run.Name {
		return nil
	}
	if err := unlessAbsent(c.signal(ctx, run, "SIGKILL")); err != nil {
		return err
	}
	if err := c.wait(ctx, run); err != nil {
		return err
	}
	c.deleted = ""
	if err := c.saveLogs(ctx, run); err != nil || c.deleted == run.Name {
		return err
	}
	return endForgottenShim(ctx, run)
}

// The exit goes with the task, which saveLogs deletes.
func (c *containerdEngine) keepsExit() bool { return false }

// isOutage includes what containerd answers while it shuts down: its requests
// are canceled, and its connections to the shims closed.
func (c *containerdEngine) isOutage(err error) bool {
	return errdefs.IsUnavailable(err) || errdefs.IsCanceled(err) || strings.Contains(err.Error(), "ttrpc: closed")
}

func unlessAbsent(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}
