package files

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"

	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/install"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/installing"
	"saltbridge/saltbridge/ops/pulling"
	"saltbridge/saltbridge/ops/running"
)

// toolCommand is a tool that a command writes. The command sees an empty
// stand-in for the directory, so that the install stays all or nothing. Its
// output is kept, so that later calls can plan without running it.
type toolCommand struct {
	hostTool
	launch *running.Launch
	task   *toolTask
	// output is nil while the command has to run; held is known with it.
	output *container.Gathered
	held   image.Identity
}

// toolTask keeps what the command wrote.
type toolTask struct {
	Mount   string `json:"mount"`
	KeepDir string `json:"keep_dir"`
	Token   string `json:"token"`
}

// toolFacts hold the containerFacts of each command, by its tool's name.
type toolFacts struct {
	Commands map[string]json.RawMessage `json:"commands"`
}

func (f *Family) checkToolCommands(ctx context.Context, call *op.Call, args *installToolsArgs) ([]*toolCommand, error) {
	var commands []*toolCommand
	for _, tool := range args.Tools {
		if tool.Command == nil {
			continue
		}
		key := fmt.Sprintf("%x", sha256.Sum256([]byte(filepath.Join(args.Name.Path(), tool.Name))))
		task := &toolTask{Mount: cmp.Or(args.ToolsMount, args.Name.Path()), KeepDir: filepath.Join(f.ToolsDir, key)}
		launch, err := f.Runner.Check(ctx, call, running.Order{
			Image: tool.Image, Place: pulling.PlaceArgs{RuntimeArgs: args.RuntimeArgs, PullArgs: args.PullArgs}, Task: task,
			Spec:    container.Spec{Entrypoint: tool.Command},
			Stop:    running.Stop{Signal: "SIGKILL"},
			Prepare: func(dir string, spec *container.Spec) error { return running.MountScratch(dir, task.Mount, spec) },
		})
		command := &toolCommand{hostTool: tool, launch: launch, task: task}
		if err == nil && launch.Placement.New != nil {
			err = command.findOutput(*launch.Placement.New)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot get the tool %q: %w", tool.Name, err)
		}
		commands = append(commands, command)
	}
	return commands, nil
}

func (c *toolCommand) findOutput(held image.Identity) (err error) {
	c.held = held
	// The token is stored with the output, so its parts and their key never change.
	command := map[string]any{"Entrypoint": []string(c.Command)}
	c.task.Token = c.launch.Runner.Once.Digest(command, held.ID.String(), c.task.Mount)
	c.output, err = container.Kept(c.task.KeepDir, c.task.Token)
	return err
}

// files leaves out the directories in taken, which another tool brings too.
func (c *toolCommand) files(style installing.Style, taken []install.Entry) *installing.Set {
	style.Mode = c.Mode
	set := &installing.Set{Origin: &install.Origin{Image: c.Image, Digest: c.held.Digest.String()}}
	if c.output == nil {
		return set
	}
	set.Warnings = c.output.Warnings
	set.Entries = slices.DeleteFunc(running.GatheredEntries(c.output, style, set.Origin), func(entry install.Entry) bool {
		return entry.Kind == install.Dir && slices.ContainsFunc(taken, func(other install.Entry) bool {
			return other.Kind == install.Dir && other.Path == entry.Path
		})
	})
	return set
}

// afterToolCommands extends a plan that lacks the output of some commands: it
// runs them, and then plans again.
func afterToolCommands(
	call *op.Call, directory string, commands []*toolCommand, plan *op.Plan, replan func(context.Context) (*op.Plan, error),
) {
	commands = slices.DeleteFunc(slices.Clone(commands), func(c *toolCommand) bool { return c.output != nil })
	if len(commands) == 0 {
		return
	}
	for _, command := range commands {
		plan.Changes[filepath.Join(directory, command.Name)] = op.Change{New: "what its command writes"}
	}
	plan.Comment = fmt.Sprintf("Would install %s, with the output of commands that have not run yet", directory)
	plan.RecordsFirst = false
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		if err := runToolCommands(ctx, call, commands); err != nil {
			return op.Result{}, err
		}
		whole, err := replan(ctx)
		if err != nil {
			return op.Result{}, err
		}
		defer whole.Release()
		if whole.Apply == nil {
			return whole.Result, nil
		}
		return whole.Apply(ctx)
	}
}

func runToolCommands(ctx context.Context, call *op.Call, commands []*toolCommand) error {
	dir, err := call.KeepDir()
	if err != nil {
		return err
	}
	var recording sync.Mutex
	all := toolFacts{Commands: map[string]json.RawMessage{}}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelTools)
	for i, command := range commands {
		own := all.callFor(call, command.Name, &recording)
		own.KeepDir = func() (string, error) {
			dir := filepath.Join(dir, strconv.Itoa(i))
			return dir, durable.MkdirAll(dir)
		}
		group.Go(func() error {
			if err := command.run(ctx, own); err != nil {
				return fmt.Errorf("cannot get the tool %q: %w", command.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// callFor returns a call whose facts are one command's share of the job's.
func (f toolFacts) callFor(call *op.Call, name string, recording *sync.Mutex) *op.Call {
	own := *call
	own.Record = func(facts any) (err error) {
		recording.Lock()
		defer recording.Unlock()
		if f.Commands[name], err = json.Marshal(facts); err != nil {
			return err
		}
		return call.Record(f)
	}
	return &own
}

func (c *toolCommand) run(ctx context.Context, call *op.Call) error {
	held, err := c.launch.Placement.Apply(ctx)
	if err == nil {
		err = c.findOutput(held)
	}
	if err != nil || c.output != nil {
		return err
	}
	if _, err := c.launch.Run(ctx, call, held, nil); err != nil {
		return err
	}
	if err = c.findOutput(held); err == nil && c.output == nil {
		err = errors.New("its output was removed from the state folder")
	}
	return err
}

func (t *toolTask) Finish(ctx context.Context, job *running.Job) (op.Result, error) {
	if err := job.ExitError(job.Run.Exit.Code == 0); err != nil {
		return op.Result{}, err
	}
	if err := os.RemoveAll(t.KeepDir); err != nil {
		return op.Result{}, err
	}
	output, err := job.Runner.Gather(ctx, t.Mount, t.KeepDir)
	if err != nil {
		return op.Result{}, err
	}
	if len(output.Entries) == 1 {
		return op.Result{}, op.Errorf(op.NotFound, "its command wrote no file in %s", t.Mount)
	}
	return op.Result{}, output.Keep(t.Token)
}

// recoverTools lets each command end and keeps its output. The directory is
// untouched until then, so a caller who asks again only has it installed.
func (f *Family) recoverTools(ctx context.Context, call *op.Call, recorded op.Facts) (op.Result, error) {
	var all toolFacts
	if err := recorded.Decode(&all); err != nil || all.Commands == nil {
		return f.Installer.Recover(ctx, call, recorded)
	}
	var recording sync.Mutex
	var group errgroup.Group
	for name, facts := range maps.Clone(all.Commands) {
		group.Go(func() error {
			_, err := f.Runner.Recover(ctx, all.callFor(call, name, &recording), op.Facts(facts), &toolTask{})
			if err != nil && !errors.Is(err, op.ErrUndone) {
				return fmt.Errorf("cannot get the tool %q: %w", name, err)
			}
			return nil
		})
	}
	return op.Result{}, cmp.Or(group.Wait(), op.ErrUndone)
}
