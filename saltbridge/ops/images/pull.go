package images

import (
	"context"
	"fmt"
	"time"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/runtimes"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/pulling"
)

type pullArgs struct {
	Name  string `arg:"name,required,image" help:"The image: NAME[:TAG][@DIGEST], oci:PATH[:TAG] or docker-archive:PATH[:NAME:TAG]."`
	Alias string `arg:"alias" help:"A second NAME:TAG or NAME@DIGEST for the image in the runtime. When saltbridge:rewrite changes the name, Salt puts the original here."`
	PinArgs
	pulling.PlaceArgs
}

// PinArgs is embedded by operations that put images where the kubelet finds them.
type PinArgs struct {
	Pin *bool `arg:"pin" help:"With true, the kubelet's garbage collection leaves the image alone, which needs containerd 1.7.10 or later; false ends that. When unset: the pin stays as it is."`
}

// alias returns nil when none is given.
func (a *pullArgs) alias(source image.Reference) (*image.Reference, error) {
	if a.Alias == "" {
		return nil, nil
	}
	alias, err := image.ParseReference(a.Alias)
	switch {
	case err != nil:
		return nil, err
	case alias.Transport != image.Named:
		return nil, op.Errorf(op.BadArgument, "argument \"alias\": want NAME:TAG or NAME@DIGEST, not a file")
	case alias.Digest != "" && (alias.Digest != source.Digest || source.Transport != image.Named):
		return nil, op.Errorf(op.BadArgument, "argument \"alias\": it may have a digest only if name has the same")
	case alias.Canonical() == source.Canonical():
		return nil, nil
	}
	return &alias, nil
}

func (f *Family) pullOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[pullArgs]{
		Info: op.Info{
			Function: "pull", State: "image_present", Kind: op.State, Timeout: 30 * time.Minute,
			Codes: pulling.Codes, Redelivers: true,
			Help: "Put an image into Docker or containerd, where the kubelet finds it.\n\n" +
				"The changes hold the old and the new digest. With `pull: always` the tag is checked on every call, " +
				"and pulled only when it means another image. Otherwise a tag means the image that this host knows it as. " +
				"An image from a file keeps the name recorded in that file. " +
				"A dry run asks the registry, and pulls nothing.",
			Example: "registry.example.com/calico/node:v3.30.3 runtime=containerd",
			StateExample: `registry.example.com/calico/node:v3.30.3:
  saltbridge.image_present:
    - pull: always`,
		},
		Locks: func(args *pullArgs) []string { return imageLocks(args.Name) },
		Plan:  f.planPresent,
	})}
}

func (f *Family) planPresent(ctx context.Context, call *op.Call, args *pullArgs) (*op.Plan, error) {
	source, err := image.ParseReference(args.Name)
	if err != nil {
		return nil, err
	}
	alias, err := args.alias(source)
	if err != nil {
		return nil, err
	}
	var aliases []image.Reference
	if alias != nil {
		aliases = append(aliases, *alias)
	}
	request, err := f.Images.Request(call, &args.PullArgs, args.Via, args.Name, aliases...)
	if err != nil {
		return nil, err
	}
	return f.planPlacement(ctx, &args.PlaceArgs, request, runtimes.Extras{Alias: alias, Pin: args.Pin})
}

func (f *Family) planPlacement(ctx context.Context, args *pulling.PlaceArgs, request image.Request, extras runtimes.Extras) (*op.Plan, error) {
	runtime, err := f.Images.RuntimeForKubelet(ctx, args)
	if err != nil {
		return nil, err
	}
	placement, err := f.Images.Runtimes().PlanPresent(ctx, runtime, request, extras)
	if err != nil {
		return nil, err
	}
	return placementPlan(placement), nil
}

func placementPlan(placement *runtimes.Placement) *op.Plan {
	alias := placement.Alias
	plan := &op.Plan{Result: pullResult(placement, placement.New, alias != nil && alias.Pending, placement.Pin != nil, "would be")}
	plan.AtRisk = plan.Changes
	if placement.New == nil {
		plan.Comment += fmt.Sprintf(" Its digest is not known until then: %v.", placement.Unknown)
	}
	if !placement.Pending() {
		return plan
	}
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		held, err := placement.Apply(ctx)
		if held.ID == "" {
			return op.Result{}, err
		}
		pinned := placement.Pin != nil && placement.Pin.Done
		return pullResult(placement, &held, alias != nil && alias.Changed, pinned, "was"), err
	}
	return plan
}

type pullChanges struct {
	Digest   op.Change `json:"digest"`
	Runnable op.Change `json:"runnable"`
	Alias    op.Change `json:"alias"`
	Pinned   op.Change `json:"pinned"`
}

// pullResult words the step from the placement's old image to held, which is
// nil when it cannot be predicted.
func pullResult(p *runtimes.Placement, held *image.Identity, aliased, pinned bool, tense string) op.Result {
	runtime := p.Runtime.Name()
	result := op.Result{Data: map[string]any{"image": p.Name.String(), "runtime": runtime}}
	var changes pullChanges
	change := op.Change{New: "unknown"}
	if held != nil {
		change.New, result.Data["digest"], result.Data["id"] = held.Digest, held.Digest, held.ID
	}
	if p.Old != nil {
		change.Old = p.Old.Digest
	}
	switch {
	case p.Unpacks:
		changes.Runnable = op.Change{Old: false, New: true}
		result.Comment = fmt.Sprintf("%s %s unpacked in %s.", p.Name, tense, runtime)
	case held != nil && p.Old != nil && held.Same(*p.Old) && !p.ChangesDigest():
		result.Comment = fmt.Sprintf("%s is already in %s.", p.Name, runtime)
	case p.Renames:
		changes.Digest = change
		result.Comment = fmt.Sprintf("%s %s set to an image that %s holds.", p.Name, tense, runtime)
	default:
		changes.Digest = change
		result.Comment = fmt.Sprintf("%s %s pulled into %s.", p.Name, tense, runtime)
	}
	if p.Alias != nil {
		result.Data["alias"] = p.Alias.Name.String()
	}
	if aliased {
		changes.Alias.New = change.New
		if p.Alias.Old != nil {
			changes.Alias.Old = p.Alias.Old.Digest
		}
		result.Comment += fmt.Sprintf(" It %s named %s too.", tense, p.Alias.Name)
	}
	if pinned {
		changes.Pinned = op.Change{Old: !p.Pin.To, New: p.Pin.To}
		result.Comment += fmt.Sprintf(" It %s %s.", tense, map[bool]string{true: "pinned", false: "unpinned"}[p.Pin.To])
	}
	result.Changes = op.ChangesOf(changes)
	return result
}
