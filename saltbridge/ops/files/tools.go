package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/store"
	"saltbridge/saltbridge/install"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
	"saltbridge/saltbridge/ops/installing"
	"saltbridge/saltbridge/ops/pulling"
	"saltbridge/saltbridge/ops/running"
)

// parallelTools bounds how many tools are looked up at once.
const parallelTools = 8

type hostTool struct {
	Name       string                `arg:"name,required" help:"The file's name in the directory."`
	Image      string                `arg:"image,image" help:"The tool's image. When it has neither this nor archive: the state's image or archive."`
	Source     []string              `arg:"source" help:"The file in the image or archive. Of several, the first that exists is taken. An archive that is one plain file needs none."`
	Command    arg.Command           `arg:"command" help:"In place of source: a command that is run in the image, without its entry point. All that it writes in tools_mount is installed."`
	Mode       *op.Mode              `arg:"mode" help:"The file's mode. When unset: the state's."`
	SourceHash installing.SourceHash `arg:"source_hash" help:"The SHA-256 that the file must have."`
	pulling.ArchiveArgs
}

func (t *hostTool) origin() pulling.Origin {
	return pulling.Origin{Image: t.Image, ArchiveArgs: t.ArchiveArgs}
}

func (t *hostTool) Validate() error {
	if t.Name == "." || !filepath.IsLocal(t.Name) || filepath.Base(t.Name) != t.Name {
		return fmt.Errorf("the name %q is not a plain file name", t.Name)
	}
	if len(t.Command) == 0 {
		t.Command = nil
	}
	switch {
	case len(t.Source) > 0 && t.Command != nil:
		return errors.New("want either a source or a command")
	case t.Command != nil && t.SourceHash != "":
		return errors.New("source_hash needs a source")
	}
	return nil
}

func (t *hostTool) selection() image.Selection { return t.origin().Selection(t.Source, nil, nil) }

// inherit gives the tool the state's image or archive, unless it has its own.
func (t *hostTool) inherit(state pulling.Origin) (err error) {
	if t.Image == "" && t.Archive == "" {
		if t.ArchiveHash != "" || t.StripComponents != 0 || !t.Unpack {
			return errors.New("give archive_hash, strip_components and unpack beside their archive")
		}
		t.Image, t.ArchiveArgs = state.Image, state.ArchiveArgs
	}
	switch {
	case t.Image == "" && t.Archive == "":
		return errors.New("it names no image, and neither does the state; give image or archive")
	case t.Archive != "" && t.Command != nil:
		return errors.New("a command needs an image, not an archive")
	case t.Archive == "" && len(t.Source) == 0 && t.Command == nil:
		return errors.New("want either a source or a command")
	}
	if err = t.origin().Check(); err == nil && t.Image != "" {
		t.Image, err = sameSpelling(t.Image)
	}
	return err
}

type installToolsArgs struct {
	Name       installing.Destination `arg:"name,required,path" help:"The directory to fill."`
	Tools      []hostTool             `arg:"tools,required" help:"What goes into it. Identical entries merge; different ones with one name are an error."`
	Image      string                 `arg:"image,image" help:"The image of each tool that names none."`
	ToolsMount string                 `arg:"tools_mount,path,inside" help:"Where a command sees the directory, which starts out empty for it. When unset: at name."`
	installing.Args
	pulling.ImageArgs
	pulling.RuntimeArgs
	pulling.ArchiveArgs
}

// Validate leaves each tool once, with its defaults filled in.
func (a *installToolsArgs) Validate() (err error) {
	state := pulling.Origin{Image: a.Image, ArchiveArgs: a.ArchiveArgs}
	if unset := (pulling.Origin{ArchiveArgs: pulling.ArchiveArgs{Unpack: true}}); state != unset {
		if err := state.Check(); err != nil {
			return err
		}
	}
	for i := range a.Tools {
		tool := &a.Tools[i]
		tool.Mode = cmp.Or(tool.Mode, a.Mode)
		if err := tool.inherit(state); err != nil {
			return fmt.Errorf("the tool %q: %w", tool.Name, err)
		}
	}
	a.Tools, err = arg.MergeTools(a.Tools, func(tool hostTool) string { return tool.Name })
	return err
}

func (f *Family) toolOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[installToolsArgs]{
		Info: op.Info{
			Function: "install_tools", State: "tools_installed", Kind: op.State, Timeout: 15 * time.Minute,
			Codes: running.Codes, Redelivers: true,
			Help: `Fill one directory with files from several images and archives, all or nothing.

The tools are fetched in parallel and installed as one change, with the
guarantees of extract. One rollback of the directory takes them all back. A
tool's command runs in Docker or containerd, and again only when it or its image
changes.`,
			Example: "/opt/tools image=calico/ctl:v3.1.3 tools='[{name: calicoctl, source: /calicoctl}]'",
			StateExample: `/opt/tools:
  saltbridge.tools_installed:
    - image: calico/ctl:v3.1.3
    - tools:
      - {name: calicoctl, source: /calicoctl}
      - {name: birdcl, image: 'calico/node:v3.1.3', source: /bin/birdcl}`,
		},
		Locks:   func(args *installToolsArgs) []string { return installing.Locks(args.Name.Path()) },
		Plan:    f.planInstallTools,
		Recover: f.recoverTools,
	})}
}

func (f *Family) planInstallTools(ctx context.Context, call *op.Call, args *installToolsArgs) (*op.Plan, error) {
	commands, err := f.checkToolCommands(ctx, call, args)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(commands, func(c *toolCommand) bool { return c.output == nil }) {
		if err := f.Installer.CheckDestination(call, args.Name); err != nil {
			return nil, fmt.Errorf("cannot install %s: %w", args.Name.Path(), err)
		}
	}
	copied := *args
	copied.Tools = slices.DeleteFunc(slices.Clone(args.Tools), func(tool hostTool) bool { return tool.Command != nil })
	replan := func(ctx context.Context) (*op.Plan, error) { return f.planTools(ctx, call, &copied, commands) }
	plan, err := replan(ctx)
	if err == nil {
		afterToolCommands(call, args.Name.Path(), commands, plan, replan)
	}
	if err == nil && len(plan.Changes) > 0 {
		plan = f.thenDropUnusedOutputs(call, plan)
	}
	return plan, err
}

// planTools plans args.Tools, which all have a source, and what the commands have written.
func (f *Family) planTools(ctx context.Context, call *op.Call, args *installToolsArgs, commands []*toolCommand) (*op.Plan, error) {
	style, err := args.Style(ctx, call)
	if err != nil {
		return nil, err
	}
	sets, err := f.gatherTools(ctx, call, args, style)
	if err != nil {
		return nil, err
	}
	request := args.Request(call, args.Name)
	request.Entries = []install.Entry{style.Directory()}
	var tools []map[string]string
	for i, set := range sets {
		request.Entries = append(request.Entries, set.Entries...)
		tools = append(tools, map[string]string{
			"name": args.Tools[i].Name, "image": set.Origin.Image, "digest": set.Origin.Digest, "source": set.Origin.Source,
		})
	}
	for _, command := range commands {
		// What is left over is known only when every command has run.
		request.Clean = request.Clean && command.output != nil
		set := command.files(style, request.Entries)
		sets, request.Entries = append(sets, set), append(request.Entries, set.Entries...)
		tools = append(tools, map[string]string{"name": command.Name, "image": set.Origin.Image, "digest": set.Origin.Digest})
	}
	return f.Installer.Plan(ctx, call, request, sets, installing.NewReport(args.Name, "", map[string]any{"tools": tools}, style))
}

// gatherTools returns one set for each tool, with paths inside the directory.
func (f *Family) gatherTools(
	ctx context.Context, call *op.Call, args *installToolsArgs, style installing.Style,
) (installing.Sets, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelTools)
	// An image is resolved once, so that its tools cannot come from two versions.
	images := map[pulling.Origin]func() (*store.Image, error){}
	for _, tool := range args.Tools {
		images[tool.origin()] = sync.OnceValues(func() (*store.Image, error) {
			return f.resolveToolImage(ctx, call, args, tool.origin())
		})
	}
	sets := make(installing.Sets, len(args.Tools))
	for i, tool := range args.Tools {
		group.Go(func() error {
			from, err := images[tool.origin()]()
			if err == nil {
				sets[i], err = tool.files(ctx, from, style)
			}
			if err != nil {
				return fmt.Errorf("cannot get the tool %q: %w", tool.Name, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		sets.Release()
		return nil, err
	}
	return sets, nil
}

func (f *Family) resolveToolImage(
	ctx context.Context, call *op.Call, args *installToolsArgs, origin pulling.Origin,
) (*store.Image, error) {
	from, err := f.Images.ResolveOrigin(ctx, call, &args.ImageArgs, origin)
	if err != nil {
		return nil, err
	}
	for _, tool := range args.Tools {
		if tool.origin() == origin {
			from.Expect(tool.selection())
		}
	}
	return from, nil
}

func (t *hostTool) files(ctx context.Context, from *store.Image, style installing.Style) (*installing.Set, error) {
	style.Mode = t.Mode
	tree, err := from.Select(ctx, t.selection())
	if err != nil {
		return nil, err
	}
	set, err := installing.SetOf(from, tree, style, t.SourceHash)
	if err != nil {
		return nil, err
	}
	if set.Entries[0].Kind != install.File {
		set.Release()
		return nil, op.Errorf(op.BadArgument, "%s is a directory in %s; "+
			"a tool is one file, and extract installs directories", set.Origin.Source, t.origin())
	}
	set.Entries[0].Path = t.Name
	return set, nil
}

// sameSpelling gives one spelling to all ways of writing an image.
func sameSpelling(reference string) (string, error) {
	parsed, err := image.ParseReference(reference)
	if err != nil {
		return "", err
	}
	return parsed.String(), nil
}
