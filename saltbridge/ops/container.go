package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
)

type runContainerArgs struct {
	Name             string     `arg:"name,required" help:"A label for the run."`
	Image            string     `arg:"image,required,image" help:"The image: NAME[:TAG][@DIGEST], oci:PATH[:TAG] or docker-archive:PATH[:NAME:TAG]."`
	SuccessRetcodes  []int      `arg:"success_retcodes" default:"0" help:"The exit codes that mean success. Any other fails, 0 too."`
	Collect          collectArg `arg:"collect" help:"Files or directories to copy to the host after a success, each atomically. A directory's contents land in the host path."`
	CollectOnFailure bool       `arg:"collect_on_failure" help:"Collect after a failure or a timeout too."`
	OnceArgs
	CollectStyleArgs
	ContainerArgs
	PlaceArgs
}

func (a *runContainerArgs) Validate() error {
	if err := sortRetcodes(a.SuccessRetcodes); err != nil {
		return err
	}
	if err := a.check(); err != nil {
		return err
	}
	if len(a.Collect) == 0 && a.CollectStyleArgs != (CollectStyleArgs{}) {
		return errors.New("collect_user, collect_group and collect_mode need collect")
	}
	for _, one := range a.Collect {
		if err := mountTargetsOf(a.spec()).checkCollectable(one.Source); err != nil {
			return fmt.Errorf("collect: %w", err)
		}
	}
	return nil
}

func containerOps(h *Host) []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[runContainerArgs]{
		Info: op.Info{
			Function: "run_container", State: "container_completed", Kind: op.Action, Timeout: time.Hour,
			Codes: containerCodes, JoinsByContent: true, Redelivers: true,
			Help: `Run a container to its end, on Docker or containerd.

It returns the exit code, the end of stdout and stderr, the files that hold
them, and whether the container ran out of memory. The container and its
anonymous volumes are always removed. The run outlives a restart of the minion
or the daemon, and is never started twice.`,
			Example: "migrate image=registry.example.com/app:2 command='migrate --all' network_mode=host",
			StateExample: `make-certificates:
  saltbridge.container_completed:
    - image: registry.example.com/certgen:1
    - command: [certgen, --out, /out]
    - collect:
        /out: /etc/app/tls
    - once: true`,
		},
		Locks: func(args *runContainerArgs) []string {
			if args.isOnce() {
				return append(args.Collect.locks(), onceLock("run_container", args.Name))
			}
			return args.Collect.locks()
		},
		NoteTrigger: func(call *op.Call, args *runContainerArgs) error { return noteTrigger(h.containerGuard(call, args)) },
		Plan:        h.planRunContainer,
		Recover: func(ctx context.Context, call *op.Call, facts op.Facts) (op.Result, error) {
			return h.recoverContainer(ctx, call, facts, &commandTask{})
		},
	})}
}

func (h *Host) containerGuard(call *op.Call, args *runContainerArgs) *once.Guard {
	return args.guard(h.onceStore(), call, "run_container", args.Name)
}

func (h *Host) planRunContainer(ctx context.Context, call *op.Call, args *runContainerArgs) (*op.Plan, error) {
	task := &commandTask{SuccessCodes: args.SuccessRetcodes, Collect: args.Collect, CollectOnFailure: args.CollectOnFailure}
	order := containerOrder{
		image: args.Image, place: args.PlaceArgs, spec: args.spec(), task: task, logLimit: int64(args.LogLimit),
		stop: containerStop{signal: string(args.StopSignal), grace: args.StopTimeout},
	}
	if guard := h.containerGuard(call, args); guard != nil {
		order.once = &containerOnce{Guard: guard, work: workOf(args), format1: func(imageID string) once.Format1 {
			return once.Format1{Token: order.once.format1Token(order.spec, imageID, task.format1())}
		}}
	}
	// An env file may be long gone when its run is skipped.
	if skip, err := order.once.byKey(); skip != nil || err != nil {
		return skip, err
	}
	var err error
	if order.spec.Secrets, order.warnings, err = args.readSecrets(call, args.Environment); err != nil {
		return nil, err
	}
	if order.once != nil && len(args.EnvFile) > 0 {
		// What the files hold counts, and not where they are.
		order.once.work["env_file"] = order.spec.Secrets.FromFiles
	}
	if task.Style, err = args.collectStyle(ctx); err != nil {
		if !call.Foresees() || op.CodeOf(err) != op.NotFound {
			return nil, err
		}
		order.warnings = append(order.warnings, "an earlier state must create the account, or: "+err.Error())
	}
	return h.planCollectingContainer(ctx, call, order, args.Collect)
}

// commandTask judges a run by its exit code.
type commandTask struct {
	SuccessCodes     []int        `json:"success_codes"`
	Collect          []collection `json:"collect,omitempty"`
	CollectOnFailure bool         `json:"collect_on_failure,omitempty"`
	Style            collectStyle `json:"style,omitzero"`
}

func (t *commandTask) harvest(ctx context.Context, job *containerJob) (op.Result, error) {
	exit := job.Run.Exit
	failure := job.exitError(slices.Contains(t.SuccessCodes, exit.Code))
	if failure != nil && !t.CollectOnFailure {
		return op.Result{}, failure
	}
	result, err := job.collect(ctx, t.Collect, t.Style, false)
	result.Comment = fmt.Sprintf("The container exited with code %d.", exit.Code)
	switch {
	case failure != nil && err != nil:
		return result, fmt.Errorf("%w; %w", failure, err)
	case failure != nil:
		return result, failure
	case err != nil:
		return result, fmt.Errorf("the container exited with code %d, but %w", exit.Code, err)
	case exit.OutOfMemory:
		result.Warnings = append(result.Warnings, "a process in the container was killed for lack of memory")
	}
	return result, nil
}
