package ops

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/runtimes"
	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
)

// containerOrder is an operation's wish to run a container.
type containerOrder struct {
	image string
	place PlaceArgs
	// spec lacks the image.
	spec container.Spec
	stop containerStop
	task containerTask
	// logLimit is 0 for the default.
	logLimit int64
	// warnings say what a dry run had to take on trust.
	warnings []string
	// prepare, if set, may add to the spec what lies in the run's directory.
	prepare func(dir string, spec *container.Spec) error
	// once is nil for a container that runs on every call.
	once *containerOnce
}

// containerStop is how a container is ended at a timeout or a cancel.
type containerStop struct {
	signal string
	grace  time.Duration
}

// containerLaunch is an order that its runtime can carry out.
type containerLaunch struct {
	containerOrder
	host      *Host
	engine    container.Engine
	placement *runtimes.Placement
	platform  string
}

// checkContainer only inspects.
func (h *Host) checkContainer(ctx context.Context, call *op.Call, order containerOrder) (*containerLaunch, error) {
	query, err := order.place.imageQuery(call, order.image)
	if err != nil {
		return nil, err
	}
	runtime, err := h.chooseRuntime(ctx, &order.place)
	if err != nil {
		return nil, err
	}
	launch := &containerLaunch{containerOrder: order, host: h, platform: image.FormatPlatform(query.Platform)}
	if launch.engine, err = container.Connect(ctx, h.runtimes(), runtime.Name()); err != nil {
		return nil, err
	}
	if err := launch.engine.Check(&order.spec); err != nil {
		return nil, err
	}
	launch.placement, err = h.runtimes().Plan(ctx, runtime, query, image.Pull(order.place.Pull), image.Via(order.place.Via))
	return launch, err
}

// run takes the container from an image that the runtime holds to its removal.
func (l *containerLaunch) run(ctx context.Context, call *op.Call, held image.Identity, onceRun *once.Run) (op.Result, error) {
	dir, err := call.KeepDir()
	if err != nil {
		return op.Result{}, fmt.Errorf("cannot make room for the log: %w", err)
	}
	facts := containerFacts{
		Run: container.Run{
			Name: container.NewName(), Instance: l.host.InstanceID, Job: call.JobID, Dir: dir,
			StopSignal: l.stop.signal, StopTimeout: l.stop.grace, Streams: &container.Streams{LogLimit: l.logLimit},
		},
		Runtime: l.placement.Runtime.Name(), Image: l.placement.Name.String(), Digest: held.Digest.String(),
		Once: onceRun, Task: l.task,
	}
	spec := l.spec
	spec.Image, spec.Platform = facts.Image, l.platform
	if facts.Runtime == image.ViaDocker {
		spec.Image = held.ID.String()
	}
	if l.prepare != nil {
		if err := l.prepare(dir, &spec); err != nil {
			return op.Result{}, err
		}
	}
	facts.Mounts = mountTargetsOf(spec)
	facts.Created, err = container.CreateSources(ctx, l.engine, &spec)
	job := l.host.newContainerJob(call, facts)
	if err != nil {
		return job.conclude(err)
	}
	job.runner.Engine, job.masker = l.engine, variablesMasker(spec.Secrets)
	return job.conclude(job.runner.Complete(ctx, &spec))
}

func (h *Host) planContainer(ctx context.Context, call *op.Call, order containerOrder) (*op.Plan, error) {
	if skip, err := order.once.byKey(); skip != nil || err != nil {
		return skip, err
	}
	launch, err := h.checkContainer(ctx, call, order)
	if err != nil {
		return nil, err
	}
	if expected := launch.placement.New; expected != nil {
		if skip, err := order.once.byImage(launch.placement.Name.String(), *expected); skip != nil || err != nil {
			return skip, err
		}
	}
	name, runtime := launch.placement.Name.String(), launch.placement.Runtime.Name()
	plan := &op.Plan{Result: op.Result{
		Changes:  map[string]any{"ran": name},
		Comment:  fmt.Sprintf("Would run %s on %s.", name, runtime),
		Data:     map[string]any{"image": name, "runtime": runtime},
		Warnings: order.warnings,
	}}
	if launch.placement.Fetches {
		plan.Comment += " The image would be pulled first."
	}
	plan.RecordsFirst = !launch.placement.Fetches && !launch.placement.Unpacks && order.once == nil && order.prepare == nil
	if err := launch.planSources(ctx, call, plan); err != nil {
		return nil, err
	}
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		held, err := launch.placement.Apply(ctx)
		if err != nil {
			return op.Result{}, err
		}
		skip, err := order.once.byImage(name, held)
		if err != nil {
			return op.Result{}, err
		}
		if skip != nil {
			return skip.Result, nil
		}
		onceRun, err := order.once.begin()
		if err != nil {
			return op.Result{}, err
		}
		return launch.run(ctx, call, held, onceRun)
	}
	return plan, nil
}

func scratchIn(dir string) string { return filepath.Join(dir, "results") }

// mountScratch mounts an empty directory in which any user may write. On the
// host, the run's directory keeps all but root out.
func mountScratch(dir, target string, spec *container.Spec) error {
	scratch := scratchIn(dir)
	if err := errors.Join(os.RemoveAll(scratch), os.Mkdir(scratch, 0o777), os.Chmod(scratch, 0o777)); err != nil {
		return fmt.Errorf("cannot make room for the results: %w", err)
	}
	spec.Mounts = append(slices.Clone(spec.Mounts), container.Mount{Source: scratch, Target: target, Label: "z"})
	return nil
}
