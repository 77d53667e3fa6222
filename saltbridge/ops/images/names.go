package images

import (
	"context"
	"fmt"
	"time"

	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/runtimes"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/pulling"
)

type tagArgs struct {
	Name  string `arg:"name,required" help:"The new NAME:TAG."`
	Image string `arg:"image,required,image" help:"The image that gets it. It is pulled if the runtime lacks it."`
	pulling.PlaceArgs
}

type removeArgs struct {
	Name string `arg:"name,required" help:"The image's NAME:TAG in the runtime, or NAME@DIGEST for all its tags under that name."`
	pulling.RuntimeArgs
}

func (f *Family) nameOperations() []*op.Operation {
	return []*op.Operation{
		op.Declare(op.Spec[tagArgs]{
			Info: op.Info{
				Function: "tag_image", State: "image_tagged", Kind: op.State, Timeout: 30 * time.Minute,
				Codes: pulling.Codes, Redelivers: true,
				Help: "Give an image in Docker or containerd another name.\n\n" +
					"The name is taken from any image that has it, and means this image to later calls on this host. " +
					"The image must have the signatures that the policy demands of both names.",
				Example: "registry.k8s.io/pause:3.10 image=registry.example.com/pause:3.10",
				StateExample: `registry.k8s.io/pause:3.10:
  saltbridge.image_tagged:
    - image: registry.example.com/pause:3.10`,
			},
			Locks: func(args *tagArgs) []string { return imageLocks(args.Name, args.Image) },
			Plan:  f.planTag,
		}),
		op.Declare(op.Spec[removeArgs]{
			Info: op.Info{
				Function: "remove_image", State: "image_absent", Kind: op.State, Timeout: 5 * time.Minute,
				Codes: pulling.Codes, Redelivers: true,
				Help: "Remove an image from Docker or containerd, unless it is in use.\n\n" +
					"It fails with `conflict` while any container of the image exists, running or stopped. " +
					"An image that has other tags, or a digest in another repository, stays under those. A pin goes with its name.",
				Example: "registry.example.com/app:1",
				StateExample: `registry.example.com/app:1:
  saltbridge.image_absent: []`,
			},
			Locks: func(args *removeArgs) []string { return imageLocks(args.Name) },
			Plan:  f.planRemove,
		}),
	}
}

func imageLocks(names ...string) (locks []string) {
	for _, name := range names {
		ref, _ := image.ParseReference(name) // Plan reports the error.
		locks = append(locks, "image:"+ref.Canonical().String())
	}
	return locks
}

func (f *Family) planTag(ctx context.Context, call *op.Call, args *tagArgs) (*op.Plan, error) {
	tag, err := image.ParseReference(args.Name)
	if err != nil {
		return nil, err
	}
	if tag.Transport != image.Named || tag.Digest != "" {
		return nil, op.Errorf(op.BadArgument, "argument \"name\": want NAME:TAG; give the existing image as image")
	}
	request, err := f.Images.Request(call, &args.PullArgs, args.Via, args.Image, tag)
	if err != nil {
		return nil, err
	}
	if request.Reference == tag {
		return f.planPlacement(ctx, &args.PlaceArgs, request, runtimes.Extras{})
	}
	return f.planPlacement(ctx, &args.PlaceArgs, request, runtimes.Extras{Alias: &tag, MovesAlias: true})
}

func (f *Family) planRemove(ctx context.Context, _ *op.Call, args *removeArgs) (*op.Plan, error) {
	name, err := image.ParseReference(args.Name)
	if err != nil {
		return nil, err
	}
	// An ID reads as the tag of an image called sha256, which is always absent.
	if name.Transport != image.Named || digest.Digest(args.Name).Validate() == nil {
		return nil, op.Errorf(op.BadArgument, "argument \"name\": want NAME:TAG or NAME@DIGEST, not a file or an ID")
	}
	runtime, err := f.Images.RuntimeForKubelet(ctx, &pulling.PlaceArgs{RuntimeArgs: args.RuntimeArgs})
	if err != nil {
		return nil, err
	}
	removal, err := runtimes.PlanRemoval(ctx, runtime, name)
	if err != nil {
		return nil, err
	}
	result := op.Result{Data: map[string]any{"image": name.String(), "runtime": runtime.Name()}}
	if removal == nil {
		result.Comment = fmt.Sprintf("%s is not in %s.", name, runtime.Name())
		return &op.Plan{Result: result}, nil
	}
	result.Changes = op.ChangesOf(pullChanges{Digest: op.Change{Old: removal.Digest}})
	result.Comment = fmt.Sprintf("%s would be removed from %s.", name, runtime.Name())
	return &op.Plan{Result: result, AtRisk: result.Changes, Apply: func(ctx context.Context) (op.Result, error) {
		if err := runtimes.Remove(ctx, runtime, name); err != nil {
			return op.Result{}, err
		}
		result.Comment = fmt.Sprintf("%s was removed from %s.", name, runtime.Name())
		return result, nil
	}}, nil
}
