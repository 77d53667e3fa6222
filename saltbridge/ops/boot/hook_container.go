package boot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"time"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/hook"
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/pulling"
	"saltbridge/saltbridge/ops/running"
	"saltbridge/saltbridge/scalar"
	"saltbridge/saltbridge/systemd"
)

const hookContainerFormat = 1

// hookContainer is a container hook's input. The arguments may hold secrets,
// so they are neither in the unit file nor on a command line.
type hookContainer struct {
	Format int            `json:"format"`
	Args   map[string]any `json:"args"`
}

// containerStopTime is what a container gets, after its own time is up, to be
// removed before systemd kills the process that removes it.
const containerStopTime = time.Minute

// withoutLogins splits the arguments of run_container.
func withoutLogins(container op.Document) (rest op.Document, logins map[string]any) {
	rest, logins = maps.Clone(container), map[string]any{}
	for _, key := range []string{"auth", "registries"} {
		if rest[key] != nil {
			logins[key] = rest[key]
		}
		delete(rest, key)
	}
	return rest, logins
}

// storedContainer returns the arguments of the hook's run_container.
func storedContainer(args *hookArgs) map[string]any {
	stored := map[string]any{"name": strings.TrimSuffix(args.Name, ".service")}
	maps.Copy(stored, args.Container)
	if args.Verify != nil {
		var keys []any
		for _, key := range args.Verify.Key {
			keys = append(keys, key)
		}
		stored["verify"] = map[string]any{"key": keys}
	}
	return stored
}

// runContainerIn makes the hook's command run a container, without a daemon.
// It returns the container's arguments, with the logins that the hook lacks.
func (f *Family) runContainerIn(spec *hook.Hook, args *hookArgs) (*running.RunArgs, error) {
	stored := storedContainer(args)
	// Only a policy has a use for the rewrites, and a change to them would run the hook again.
	if len(f.Images.Config.Verify) > 0 && len(args.Rewrites) > 0 {
		rewrites := map[string]any{}
		for origin, mirror := range args.Rewrites {
			rewrites[origin] = mirror
		}
		stored["rewrites"] = rewrites
	}
	if stored["timeout"] != nil {
		return nil, op.Errorf(op.BadArgument, "argument \"container\": its timeout is the hook's run_timeout")
	}
	for _, secret := range []string{"secret_environment", "stdin"} {
		if stored[secret] != nil {
			return nil, op.Errorf(op.BadArgument, "argument \"container\": a hook is stored for each boot, and %s is never stored; "+
				"keep the secret in a file of this host, and name that in env_file or binds", secret)
		}
	}
	whole := maps.Clone(stored)
	maps.Copy(whole, args.containerLogins)
	delete(whole, "timeout")
	container := &running.RunArgs{}
	container.Registries = args.Registries
	if err := op.DecodeValue(whole, container); err != nil {
		return nil, op.Errorf(op.BadArgument, "in container: %w", err)
	}
	input, err := json.Marshal(hookContainer{Format: hookContainerFormat, Args: stored})
	if err != nil {
		return nil, op.Errorf(op.BadArgument, "argument \"container\": %w", err)
	}
	spec.Input, spec.Environment = string(input), map[string]string{"DOCKER_HOST": f.DockerHost}
	spec.Runtimes = []string{"containerd.service", "docker.service"}
	timeout := "timeout=" + scalar.FormatDuration(spec.TimeLimit)
	spec.Command, err = f.localCommand("run_hook_container", configFlag(), "name="+spec.Unit, timeout)
	spec.TimeLimit += containerStopTime
	return container, err
}

// passOnWatch has a container with once run again when the hook's watch has
// fired, of which the hook's own process hears nothing.
func (f *Family) passOnWatch(call *op.Call, args *hookArgs) error {
	request, err := f.RunContainer.Decode(storedContainer(args))
	if err != nil {
		return err
	}
	// The hook's run belongs to no state, so its trigger names none.
	return request.NoteTrigger(&op.Call{JobID: call.JobID, Triggered: call.Triggered})
}

// checkSignature keeps a hook from being installed, or from counting as done,
// with an image that its own run would refuse.
func (f *Family) checkSignature(ctx context.Context, call *op.Call, container *running.RunArgs) error {
	request, err := f.Images.Request(call, &container.PullArgs, container.Via, container.Image)
	if err == nil && request.Verify != nil {
		_, err = f.Images.Place(ctx, call, &container.PlaceArgs, container.Image)
	}
	return codedBy(f.RunContainer, err)
}

// pullWithLogin puts the image in its runtime, if the hook's own run would
// lack the login for that.
func (f *Family) pullWithLogin(ctx context.Context, call *op.Call, container *running.RunArgs) error {
	query, err := container.Query(call, container.Image)
	if err != nil {
		return codedBy(f.RunContainer, err)
	}
	if !keychain.HasLogin(query) {
		return nil
	}
	args := container.PlaceArgs
	// Such a hook asks the registry at each boot, so it must manage by itself.
	alone := image.Pull(args.Pull) == image.PullAlways
	if alone {
		args.AuthArgs = pulling.AuthArgs{}
	}
	placement, err := f.Images.Place(ctx, call, &args, container.Image)
	if err == nil && placement.Pending() {
		_, err = placement.Apply(ctx)
	}
	if err != nil && alone {
		err = fmt.Errorf("%w; a hook's login is not stored, so with pull: always it must be in Docker's config.json", err)
	}
	return codedBy(f.RunContainer, err)
}

type hookContainerArgs struct {
	Name string `arg:"name,required" help:"The hook's unit."`
}

func (a *hookContainerArgs) Validate() (err error) {
	a.Name, err = systemd.UnitName(a.Name)
	return err
}

func (f *Family) hookContainerOperation() *op.Operation {
	return op.Declare(op.Spec[hookContainerArgs]{
		Info: op.Info{
			Function: "run_hook_container", Kind: op.Action, Timeout: 5 * time.Minute,
			Help: "Run the container of an installed hook.\n\n" +
				"This is what the unit of a `container` hook calls, with `--local`: `run_container` with the arguments " +
				"that `install_hook` stored where only root can read them.",
			Example: "prepare-disks",
		},
		Locks: func(args *hookContainerArgs) []string { return []string{"hook-container:" + args.Name} },
		Plan:  f.planHookContainer,
		Recover: func(ctx context.Context, call *op.Call, facts op.Facts) (op.Result, error) {
			run := f.RunContainer
			result, err := run.Recover(ctx, call, facts)
			return result, codedBy(run, err)
		},
	})
}

func (f *Family) planHookContainer(ctx context.Context, call *op.Call, args *hookContainerArgs) (*op.Plan, error) {
	var input hookContainer
	if err := durable.ReadJSON(f.hooks(nil).InputPath(args.Name), hookContainerFormat, &input); err != nil {
		return nil, fmt.Errorf("cannot read the container of %s: %w; apply its hook_installed state, which writes it anew",
			args.Name, err)
	}
	run := f.RunContainer
	restoreIntegers(input.Args)
	request, err := run.Decode(input.Args)
	if err != nil {
		return nil, err
	}
	plan, err := request.Plan(ctx, call)
	if err != nil || plan.Apply == nil {
		return plan, codedBy(run, err)
	}
	apply := plan.Apply
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		// A hook has no secret_environment, and what it prints goes to the journal.
		result, err := apply(running.MaskingEnvironment(ctx))
		return result, codedBy(run, err)
	}
	return plan, nil
}

// codedBy gives an error the code that it has in another operation.
func codedBy(operation *op.Operation, err error) error {
	if err == nil || errors.Is(err, op.ErrUndone) {
		return err
	}
	return &op.Error{Code: operation.CodeOf(err), Err: err}
}

// restoreIntegers undoes JSON's reading of each number as a float, since an
// argument such as user takes an integer and refuses any other number.
func restoreIntegers(value any) any {
	switch value := value.(type) {
	case float64:
		if value == math.Trunc(value) && math.Abs(value) < math.MaxInt64 {
			return int64(value)
		}
	case []any:
		for i := range value {
			value[i] = restoreIntegers(value[i])
		}
	case map[string]any:
		for key := range value {
			value[key] = restoreIntegers(value[key])
		}
	}
	return value
}
