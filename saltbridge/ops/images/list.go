package images

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/pulling"
)

// maxListed keeps the result small enough for Salt to return.
const maxListed = 10_000

type listArgs struct {
	Name    string           `arg:"name,image" help:"The image."`
	Image   string           `arg:"image,image" help:"The same as name, so that the arguments of an extract can be copied."`
	Source  []string         `arg:"source" default:"/" help:"List only this file, or what lies below this directory; of several, the first that exists."`
	Include pulling.GlobList `arg:"include" help:"List only what these globs match."`
	Exclude pulling.GlobList `arg:"exclude" help:"Leave out what these globs match."`
	pulling.ArchiveArgs
	pulling.ImageArgs
}

func (a *listArgs) origin() pulling.Origin {
	return pulling.Origin{Image: a.Name + a.Image, ArchiveArgs: a.ArchiveArgs}
}

func (a *listArgs) Validate() error {
	scheme, _, isURL := strings.Cut(a.Name, "://")
	switch {
	case a.Name != "" && a.Image != "":
		return errors.New("name and image are both the image; give one of them")
	case isURL && scheme != "docker", strings.HasPrefix(a.Name, "/"):
		return errors.New("name is an image; give an archive as archive=PATH or archive=URL")
	}
	return a.origin().Check()
}

type listedFile struct {
	Path   string     `json:"path"`
	Type   image.Type `json:"type"`
	Mode   string     `json:"mode"`
	Size   int64      `json:"size"`
	Target string     `json:"target,omitempty"`
}

func (f *Family) listOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[listArgs]{
		Info: op.Info{
			Function: "list_files", Kind: op.Query, Timeout: 15 * time.Minute, Codes: pulling.Codes,
			Help: "List what an image, an artifact or an archive holds, to find the source for an extract.\n\n" +
				"The data's `files` gives each path with its type (file, dir, symlink or special), mode and size, and a link's target. " +
				"It has the first 10,000, and `total` counts them all. What is downloaded stays in the cache.",
			Example: "registry.example/calico/ctl:v3.30.3 source=/usr/bin",
		},
		Plan: f.planList,
	})}
}

func (f *Family) planList(ctx context.Context, call *op.Call, args *listArgs) (*op.Plan, error) {
	// As in a dry run, no runtime is made to pull the image.
	reading := *call
	reading.Test = true
	from, err := f.Images.ResolveOrigin(ctx, &reading, &args.ImageArgs, args.origin())
	if err != nil {
		return nil, err
	}
	contents, err := from.List(ctx, pulling.SelectionOf(args.Source, args.Include, args.Exclude), maxListed)
	if err != nil {
		return nil, err
	}
	files := make([]listedFile, len(contents.Entries))
	for i, entry := range contents.Entries {
		files[i] = listedFile{Path: entry.Path, Type: entry.Type, Mode: fmt.Sprintf("%04o", entry.Mode), Size: entry.Size, Target: entry.Link}
	}
	result := op.Result{
		Comment: fmt.Sprintf("Entries at %s in %s: %d", contents.Source, from.Reference, contents.Total),
		Data:    map[string]any{"image": from.Reference.String(), "digest": from.Digest, "files": files, "total": contents.Total},
	}
	if contents.Total > len(files) {
		result.Warnings = []string{fmt.Sprintf("only the first %d entries are listed; narrow them with source or include", len(files))}
	}
	return &op.Plan{Result: result}, nil
}
