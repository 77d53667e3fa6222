package running

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/runtimes"
	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/installing"
	"saltbridge/saltbridge/ops/pulling"
)

// Runner runs containers as jobs.
type Runner struct {
	Images    *pulling.Images
	Installer installing.Installer
	Once      once.Store
	// OrphansDir notes the containers that may have outlived their jobs.
	OrphansDir string
	// InstanceID is the state folder's random id, with which its containers are labelled.
	InstanceID string
	Log        *slog.Logger
}

// Order is an operation's wish to run a container.
type Order struct {
	Image string
	Place pulling.PlaceArgs
	// Spec lacks the image.
	Spec container.Spec
	Stop Stop
	Task Task
	// LogLimit is 0 for the default.
	LogLimit int64
	// Warnings say what a dry run had to take on trust.
	Warnings []string
	// Prepare, if set, may add to the spec what lies in the run's directory.
	Prepare func(dir string, spec *container.Spec) error
	// Once is nil for a container that runs on every call.
	Once *Once
}

// Stop is how a container is ended at a timeout or a cancel.
type Stop struct {
	Signal string
	Grace  time.Duration
}

// Launch is an order that its runtime can carry out.
type Launch struct {
	Order
	Runner    *Runner
	engine    container.Engine
	Placement *runtimes.Placement
	platform  string
}

// Check only inspects.
func (r *Runner) Check(ctx context.Context, call *op.Call, order Order) (*Launch, error) {
	request, err := r.Images.Request(call, &order.Place.PullArgs, order.Place.Via, order.Image)
	if err != nil {
		return nil, err
	}
	runtime, err := r.Images.ChooseRuntime(ctx, &order.Place)
	if err != nil {
		return nil, err
	}
	launch := &Launch{Order: order, Runner: r, platform: image.FormatPlatform(request.Platform)}
	if launch.engine, err = container.Connect(ctx, r.Images.Runtimes(), runtime.Name()); err != nil {
		return nil, err
	}
	if err := launch.engine.Check(&order.Spec); err != nil {
		return nil, err
	}
	launch.Placement, err = r.Images.Runtimes().Plan(ctx, runtime, request)
	return launch, err
}

// Run takes the container from an image that the runtime holds to its removal.
func (l *Launch) Run(ctx context.Context, call *op.Call, held image.Identity, onceRun *once.Run) (op.Result, error) {
	dir, err := call.KeepDir()
	if err != nil {
		return op.Result{}, fmt.Errorf("cannot make room for the log: %w", err)
	}
	facts := Facts{
		Run: container.Run{
			Name: container.NewName(), Instance: l.Runner.InstanceID, Job: call.JobID, Dir: dir,
			StopSignal: l.Stop.Signal, StopTimeout: l.Stop.Grace, Streams: &container.Streams{LogLimit: l.LogLimit},
		},
		Runtime: l.Placement.Runtime.Name(), Image: l.Placement.Name.String(), Digest: held.Digest.String(),
		Once: onceRun, Task: l.Task,
	}
	spec := l.Spec
	maskEnvironmentIfAsked(ctx, &spec)
	spec.Image, spec.Platform = facts.Image, l.platform
	if l.Placement.Signed != nil {
		spec.ImageID = held.ID.String()
	}
	if facts.Runtime == image.ViaDocker {
		inDocker, err := l.Placement.InDocker(ctx, held)
		if err != nil {
			return op.Result{}, err
		}
		spec.Image, spec.Manifest = inDocker.Handle, inDocker.Manifest
	}
	if l.Prepare != nil {
		if err := l.Prepare(dir, &spec); err != nil {
			return op.Result{}, err
		}
	}
	facts.Mounts = mountTargetsOf(spec)
	facts.Created, err = container.CreateSources(ctx, l.engine, &spec)
	job := l.Runner.newJob(call, facts)
	if err != nil {
		return job.conclude(err)
	}
	job.Runner.Engine, job.secrets, job.masker = l.engine, spec.Secrets, variablesMasker(spec.Secrets)
	return job.conclude(job.Runner.Complete(ctx, &spec))
}

// Plan is Spec.Plan for an operation that runs one container.
func (r *Runner) Plan(ctx context.Context, call *op.Call, order Order) (*op.Plan, error) {
	if skip, err := order.Once.ByKey(); skip != nil || err != nil {
		return skip, err
	}
	launch, err := r.Check(ctx, call, order)
	if err != nil {
		return nil, err
	}
	if expected := launch.Placement.New; expected != nil {
		if skip, err := order.Once.byImage(ctx, launch.Placement, *expected); skip != nil || err != nil {
			return skip, err
		}
	}
	name, runtime := launch.Placement.Name.String(), launch.Placement.Runtime.Name()
	plan := &op.Plan{Result: op.Result{
		Comment:  fmt.Sprintf("Would run %s on %s.", name, runtime),
		Data:     map[string]any{"image": name, "runtime": runtime},
		Warnings: order.Warnings,
	}}
	if launch.Placement.Fetches {
		plan.Comment += " The image would be pulled first."
	}
	created, err := launch.planSources(ctx, call, plan)
	if err != nil {
		return nil, err
	}
	plan.Changes, plan.AtRisk = op.ChangesOf(changes{Ran: name, Created: created}), op.ChangesOf(changes{Created: created})
	imageIsReady := !launch.Placement.Fetches && !launch.Placement.Unpacks
	plan.RecordsFirst = imageIsReady && order.Once == nil && order.Prepare == nil && created == nil
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		held, err := launch.Placement.Apply(ctx)
		if err != nil {
			return op.Result{}, err
		}
		skip, err := order.Once.byImage(ctx, launch.Placement, held)
		if err != nil {
			return op.Result{}, err
		}
		if skip != nil {
			return skip.Result, nil
		}
		onceRun, err := order.Once.begin()
		if err != nil {
			return op.Result{}, err
		}
		return launch.Run(ctx, call, held, onceRun)
	}
	return plan, nil
}

// ScratchIn is the directory that MountScratch mounts.
func ScratchIn(dir string) string { return filepath.Join(dir, "results") }

// MountScratch mounts an empty directory in which any user may write. On the
// host, the run's directory keeps all but root out.
func MountScratch(dir, target string, spec *container.Spec) error {
	scratch := ScratchIn(dir)
	if err := errors.Join(os.RemoveAll(scratch), os.Mkdir(scratch, 0o777), os.Chmod(scratch, 0o777)); err != nil {
		return fmt.Errorf("cannot make room for the results: %w", err)
	}
	spec.Mounts = append(slices.Clone(spec.Mounts), container.Mount{Source: scratch, Target: target, Label: "z"})
	return nil
}
