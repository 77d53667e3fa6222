package images

import (
	"context"
	"fmt"
	"time"

	"github.com/docker/go-units"

	"saltbridge/saltbridge/config"
	"saltbridge/saltbridge/image/cache"
	"saltbridge/saltbridge/image/store"
	"saltbridge/saltbridge/op"
)

type pruneArgs struct {
	Keep      config.Size   `arg:"keep" default:"0" help:"How much may stay, as in 2GiB. What was used last stays."`
	OlderThan time.Duration `arg:"older_than" default:"0" help:"Remove only what has not been used for this long, as in 72h."`
}

func (f *Family) pruneOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[pruneArgs]{
		Info: op.Info{
			Function: "prune",
			Kind:     op.Action,
			Help: "Remove layers and files from the cache.\n\n" +
				"With no arguments it removes all that no running call uses, staged files too. " +
				"Installed files stay converged, and tags keep their digests. It works on a full disk.",
			Example:        "keep=2GiB older_than=72h",
			Timeout:        10 * time.Minute,
			RunsOnFullDisk: true,
		},
		Plan: f.planPrune,
		// Each removal stands by itself, so the call can simply be made again.
		Recover: func(context.Context, *op.Call, op.Facts) (op.Result, error) { return op.Result{}, op.ErrUndone },
	})}
}

func (f *Family) planPrune(ctx context.Context, _ *op.Call, args *pruneArgs) (*op.Plan, error) {
	prune := func(ctx context.Context, dryRun bool, verb string) (op.Result, error) {
		pruned, err := store.Prune(ctx, f.Images.Dir(),
			cache.PruneOptions{Keep: int64(args.Keep), UnusedFor: args.OlderThan, DryRun: dryRun})
		return describePruned(pruned, verb), err
	}
	predicted, err := prune(ctx, true, "Would free")
	plan := &op.Plan{Result: predicted}
	if predicted.Changes != nil {
		plan.Apply = func(ctx context.Context) (op.Result, error) { return prune(ctx, false, "Freed") }
	}
	return plan, err
}

func describePruned(pruned cache.Pruned, verb string) op.Result {
	size := func(bytes int64) string { return units.BytesSize(float64(bytes)) }
	result := op.Result{
		Comment: fmt.Sprintf("Nothing to prune; the cache holds %s.", size(pruned.Left)),
		Data: map[string]any{"items": pruned.Items, "freed_bytes": pruned.Freed, "left_bytes": pruned.Left,
			"in_use_bytes": pruned.InUse},
	}
	if pruned.Items > 0 {
		result.Changes = map[string]any{"cache_bytes": op.Change{Old: pruned.Left + pruned.Freed, New: pruned.Left}}
		result.Comment = fmt.Sprintf("%s %s, leaving %s.", verb, size(pruned.Freed), size(pruned.Left))
	}
	if pruned.InUse > 0 {
		result.Comment += fmt.Sprintf(" Running calls use %s.", size(pruned.InUse))
	}
	return result
}
