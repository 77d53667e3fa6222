package ops

import (
	"context"
	"fmt"
	"time"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/runtimes"
	"saltbridge/saltbridge/op"
)

type pullImageArgs struct {
	Name string `arg:"name,required,image" help:"The image: NAME[:TAG][@DIGEST], oci:PATH[:TAG] or docker-archive:PATH[:NAME:TAG]."`
	PlaceArgs
}

func pullOps(h *Host) []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[pullImageArgs]{
		Info: op.Info{
			Function: "pull", State: "image_present", Kind: op.State, Timeout: 30 * time.Minute,
			Codes: imageCodes, Redelivers: true,
			Help: "Put an image into Docker or containerd, where the kubelet finds it.\n\n" +
				"The changes hold the old and the new digest. With `pull: always` the tag is checked on every call, " +
				"and pulled only when it means another image. An image from a file keeps the name recorded in that file. " +
				"A dry run asks the registry, and pulls nothing.",
			Example: "registry.example.com/calico/node:v3.30.3 runtime=containerd",
			StateExample: `registry.example.com/calico/node:v3.30.3:
  saltbridge.image_present:
    - pull: always`,
		},
		Locks: func(args *pullImageArgs) []string {
			ref, _ := image.ParseReference(args.Name) // Plan reports the error.
			return []string{"image:" + ref.Canonical().String()}
		},
		Plan: h.planPull,
	})}
}

func (h *Host) planPull(ctx context.Context, call *op.Call, args *pullImageArgs) (*op.Plan, error) {
	query, err := args.imageQuery(call, args.Name)
	if err != nil {
		return nil, err
	}
	runtime, err := h.chooseRuntime(ctx, &args.PlaceArgs)
	if err != nil {
		return nil, err
	}
	policy := image.Pull(args.Pull)
	placement, err := h.runtimes().Plan(ctx, runtime, query, policy, image.Via(args.Via))
	if err != nil {
		return nil, err
	}
	plan := &op.Plan{Result: pullResult(placement, placement.New, "would be")}
	plan.AtRisk = plan.Changes
	if placement.Unknown != nil {
		plan.Comment += fmt.Sprintf(" Its digest is not known until then: %v.", placement.Unknown)
	}
	// Only word from the registry moves the table's entry. Otherwise a stale tag in
	// the runtime would undo an extraction's `pull: always` on every run.
	remember := query.Reference.Transport == image.Named && (placement.Fetches || policy == image.PullAlways)
	if !remember && !placement.Fetches && !placement.Unpacks {
		return plan, nil
	}
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		held, err := placement.Apply(ctx)
		if held.ID == "" {
			return op.Result{}, err
		}
		// Docker may know the image under several digests, or none.
		if expected := placement.New; expected != nil && expected.ID == held.ID {
			held = *expected
		}
		if err == nil && remember {
			err = h.rememberPulled(placement, query.Platform, held)
		}
		return pullResult(placement, &held, "was"), err
	}
	return plan, nil
}

func (h *Host) rememberPulled(placement *runtimes.Placement, platform image.Platform, held image.Identity) error {
	store, err := h.imageStore()
	if err != nil {
		return err
	}
	return store.Remember(placement.Name, platform, held, placement.Runtime.Name())
}

// pullResult words the step from the placement's old image to held, which is
// nil when it cannot be predicted.
func pullResult(p *runtimes.Placement, held *image.Identity, tense string) op.Result {
	runtime := p.Runtime.Name()
	result := op.Result{Data: map[string]any{"image": p.Name.String(), "runtime": runtime}}
	change := op.Change{New: "unknown"}
	if held != nil {
		change.New, result.Data["digest"], result.Data["id"] = held.Digest, held.Digest, held.ID
	}
	if p.Old != nil {
		change.Old = p.Old.Digest
	}
	switch {
	case p.Unpacks:
		result.Changes = map[string]any{"runnable": op.Change{Old: false, New: true}}
		result.Comment = fmt.Sprintf("%s %s unpacked in %s.", p.Name, tense, runtime)
	case change.Old == change.New:
		result.Comment = fmt.Sprintf("%s is already in %s.", p.Name, runtime)
	default:
		result.Changes = map[string]any{"digest": change}
		result.Comment = fmt.Sprintf("%s %s pulled into %s.", p.Name, tense, runtime)
	}
	return result
}
