package images

import (
	"context"
	"fmt"
	"strings"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/layout"
	"saltbridge/saltbridge/image/runtimes"
	"saltbridge/saltbridge/image/signature"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/pulling"
)

type loadArgs struct {
	Name     string `arg:"name,required,path" help:"The bundle's absolute path: what save_images, docker save, ctr images export or Podman wrote, compressed or not, or an OCI layout."`
	Platform string `arg:"platform" help:"The images' platform, as in linux/arm64. When unset: this host's."`
	PinArgs
	pulling.RuntimeArgs
	pulling.VerifyArgs
}

func (f *Family) loadOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[loadArgs]{
		Info: op.Info{
			Function: "load_images", State: "images_loaded", Kind: op.State, Timeout: time.Hour,
			Codes: pulling.Codes, Redelivers: true,
			Help: "Load every image of a bundle into Docker or containerd, under its own names.\n\n" +
				"Later calls find those images, and their signatures, with no registry. " +
				"If any image lacks a signature that is demanded of it, none is loaded. " +
				"The changes hold, by name, what `pull` would report. " +
				"An artifact cannot go into a runtime, and is listed in the data as one to read from the bundle.",
			Example: "/srv/bundles/upgrade.tar runtime=containerd",
			StateExample: `/srv/bundles/upgrade.tar:
  saltbridge.images_loaded:
    - pin: true`,
		},
		Locks: func(args *loadArgs) []string { return []string{"path:" + args.Name} },
		Plan:  f.planLoad,
	})}
}

// loading is one call's bundle.
type loading struct {
	path       string
	runtime    runtimes.Runtime
	placements []*runtimes.Placement
	artifacts  []string
}

func (f *Family) planLoad(ctx context.Context, call *op.Call, args *loadArgs) (_ *op.Plan, err error) {
	pull := pulling.PullArgs{Pull: string(image.PullNever), Platform: args.Platform, VerifyArgs: args.VerifyArgs}
	request, err := f.Images.RequestForFile(call, &pull, args.Name)
	if err != nil {
		return nil, err
	}
	opened, err := layout.Open(ctx, request.Query)
	if err != nil {
		return nil, fmt.Errorf("cannot read the bundle %s: %w", args.Name, err)
	}
	l := &loading{path: args.Name}
	if l.runtime, err = f.Images.RuntimeForKubelet(ctx, &pulling.PlaceArgs{RuntimeArgs: args.RuntimeArgs}); err == nil {
		err = f.placeAll(ctx, l, opened, request, args.Pin)
	}
	release := func() { _ = opened.Close() } // It was only read.
	if err != nil {
		release()
		return nil, fmt.Errorf("cannot load %s: %w", args.Name, err)
	}
	plans, predicted := make([]*op.Plan, len(l.placements)), make([]op.Result, len(l.placements))
	for i, placement := range l.placements {
		plans[i] = placementPlan(placement)
		predicted[i] = plans[i].Result
	}
	plan := &op.Plan{Result: l.result(predicted, "Would load"), Release: release}
	plan.AtRisk = plan.Changes
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		var done []op.Result
		for i, one := range plans {
			result, err := one.Result, error(nil)
			if one.Apply != nil {
				result, err = one.Apply(ctx)
			} else {
				err = l.placements[i].Remember(ctx)
			}
			if done = append(done, result); err != nil {
				return l.result(done, "Loaded"), err
			}
		}
		return l.result(done, "Loaded"), nil
	}
	return plan, nil
}

// placeAll plans, and so verifies, every image before the first is loaded.
func (f *Family) placeAll(ctx context.Context, l *loading, opened *layout.Layout, request image.Request, pin *bool) error {
	images, err := opened.Images(ctx, request.Query)
	if err != nil {
		return err
	}
	if len(images) == 0 {
		return image.Errorf(image.ErrNotFound, "it holds no image")
	}
	signatures, err := signature.InLayout(ctx, opened)
	if err != nil {
		return err
	}
	for _, one := range images {
		label := strings.Trim(strings.Join(one.Names, ", "), ", ")
		if label == "" {
			label = one.Root.String()
		}
		identity, err := image.Identify(ctx, ocispec.Descriptor{Digest: one.Root}, request.Platform, one.Fetch)
		if err == nil {
			err = f.Images.Signatures().Import(ctx, signatures, one.Root, request.Platform)
		}
		var placements []*runtimes.Placement
		switch {
		case err != nil:
		case identity.IsArtifact():
			l.artifacts = append(l.artifacts, label)
		default:
			placements, err = f.Images.Runtimes().PlanBundled(ctx, l.runtime, request, one, pin)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", label, err)
		}
		l.placements = append(l.placements, placements...)
	}
	return nil
}

// result joins those of the first placements.
func (l *loading) result(parts []op.Result, verb string) op.Result {
	digests := map[string]any{}
	result := op.Result{Changes: map[string]any{}, Data: map[string]any{"runtime": l.runtime.Name(), "images": digests}}
	for i, part := range parts {
		name := l.placements[i].Name.String()
		digests[name] = part.Data["digest"]
		if len(part.Changes) > 0 {
			result.Changes[name] = part.Changes
		}
	}
	result.Comment = fmt.Sprintf("%s %d of the %d images of %s into %s.", verb, len(result.Changes), len(l.placements), l.path, l.runtime.Name())
	if len(result.Changes) == 0 {
		result.Comment = fmt.Sprintf("All %d images of %s are already in %s.", len(l.placements), l.path, l.runtime.Name())
	}
	if len(l.artifacts) > 0 {
		result.Data["artifacts"] = l.artifacts
		result.Comment += fmt.Sprintf(" No runtime takes an artifact, so read these as oci-archive:%s:NAME: %s.", l.path, strings.Join(l.artifacts, ", "))
	}
	return result
}
