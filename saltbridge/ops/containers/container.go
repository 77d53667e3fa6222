package containers

import (
	"context"
	"fmt"
	"slices"
	"time"

	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/running"
)

func (f *Family) containerOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[running.RunArgs]{
		Info: op.Info{
			Function: "run_container", State: "container_completed", Kind: op.Action, Timeout: time.Hour,
			Codes: running.Codes, JoinsByContent: true, Redelivers: true,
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
		Locks: func(args *running.RunArgs) []string {
			if args.IsOnce() {
				return append(args.Collect.Locks(), running.OnceLock("run_container", args.Name))
			}
			return args.Collect.Locks()
		},
		NoteTrigger: func(call *op.Call, args *running.RunArgs) error {
			return running.NoteTrigger(f.containerGuard(call, args))
		},
		Plan: f.planRunContainer,
		Recover: func(ctx context.Context, call *op.Call, facts op.Facts) (op.Result, error) {
			return f.Runner.Recover(ctx, call, facts, &commandTask{})
		},
	})}
}

func (f *Family) containerGuard(call *op.Call, args *running.RunArgs) *once.Guard {
	return args.Guard(f.Once, call, "run_container", args.Name)
}

func (f *Family) planRunContainer(ctx context.Context, call *op.Call, args *running.RunArgs) (*op.Plan, error) {
	task := &commandTask{SuccessCodes: args.SuccessRetcodes, Collect: args.Collect, CollectOnFailure: args.CollectOnFailure}
	order := running.Order{
		Image: args.Image, Place: args.PlaceArgs, Spec: args.Spec(), Task: task, LogLimit: int64(args.LogLimit),
		Stop: running.Stop{Signal: string(args.StopSignal), Grace: args.StopTimeout},
	}
	if guard := f.containerGuard(call, args); guard != nil {
		order.Once = &running.Once{Guard: guard, Work: running.WorkOf(args), Format1: func(imageID string) once.Format1 {
			return once.Format1{Token: order.Once.Format1Token(order.Spec, imageID, task.format1())}
		}}
	}
	// An env file may be long gone when its run is skipped.
	if skip, err := order.Once.ByKey(); skip != nil || err != nil {
		return skip, err
	}
	var err error
	if order.Spec.Secrets, order.Warnings, err = args.ReadSecrets(call, args.Environment); err != nil {
		return nil, err
	}
	if order.Once != nil && len(args.EnvFile) > 0 {
		// What the files hold counts, and not where they are.
		order.Once.Work["env_file"] = order.Spec.Secrets.FromFiles
	}
	if task.Style, err = args.CollectStyle(ctx); err != nil {
		if !call.IsStateDryRun() || op.CodeOf(err) != op.NotFound {
			return nil, err
		}
		order.Warnings = append(order.Warnings, "an earlier state must create the account, or: "+err.Error())
	}
	return f.Runner.PlanCollecting(ctx, call, order, args.Collect)
}

// commandTask judges a run by its exit code.
type commandTask struct {
	SuccessCodes     []int                `json:"success_codes"`
	Collect          []running.Collection `json:"collect,omitempty"`
	CollectOnFailure bool                 `json:"collect_on_failure,omitempty"`
	Style            running.CollectStyle `json:"style,omitzero"`
}

func (t *commandTask) Finish(ctx context.Context, job *running.Job) (op.Result, error) {
	exit := job.Run.Exit
	failure := job.ExitError(slices.Contains(t.SuccessCodes, exit.Code))
	if failure != nil && !t.CollectOnFailure {
		return op.Result{}, failure
	}
	result, err := job.Collect(ctx, t.Collect, t.Style, false)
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

// format1 is the task as a once record of format 1 hashed it; its names must never change.
func (t *commandTask) format1() map[string]any {
	type pair struct {
		Source      string `json:"source"`
		Destination string `json:"destination"`
	}
	var collect []pair
	for _, one := range t.Collect {
		collect = append(collect, pair{one.Source, one.Destination})
	}
	return map[string]any{"SuccessCodes": t.SuccessCodes, "Collect": collect, "CollectOnFailure": t.CollectOnFailure}
}
