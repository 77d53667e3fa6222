package files

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"

	"saltbridge/saltbridge/config"
	"saltbridge/saltbridge/image/cache"
	"saltbridge/saltbridge/image/store"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
	"saltbridge/saltbridge/ops/installing"
	"saltbridge/saltbridge/statedir"
)

// The kinds of content in the state folder that prune can remove.
const (
	cacheKind = "cache"
	keptKind  = "kept"
	toolsKind = "tools"
)

var prunableKinds = kindList{cacheKind, keptKind, toolsKind}

type kindList []string

func (*kindList) ArgType() string { return "list of cache, kept, tools or all" }

func (k *kindList) DecodeArg(value any) error {
	var named []string
	for _, item := range arg.ListOf(value) {
		text, err := arg.DecodeText(item)
		if err != nil {
			return err
		}
		named = append(named, strings.Fields(strings.ReplaceAll(strings.ToLower(text), ",", " "))...)
	}
	for _, name := range named {
		if name != "all" && !slices.Contains(prunableKinds, name) {
			return fmt.Errorf("want cache, kept, tools or all, got %q%s", name, op.Suggest(name, prunableKinds))
		}
	}
	*k = slices.DeleteFunc(slices.Clone(prunableKinds), func(kind string) bool {
		return !slices.Contains(named, kind) && !slices.Contains(named, "all")
	})
	return nil
}

type pruneArgs struct {
	Keep      config.Size   `arg:"keep" default:"0" help:"How much of the cache may stay, as in 2GiB. What was used last stays."`
	OlderThan time.Duration `arg:"older_than" default:"0" help:"Remove only what has not been used for this long, as in 72h. Kept copies and tools' outputs count from when they were kept."`
	Kinds     kindList      `arg:"kinds" default:"cache" help:"What to prune: the cache, the kept copies that rollbacks restore, what tools' commands wrote, or all three."`
}

type pruneChanges struct {
	Cache *op.Change `json:"cache_bytes"`
	Kept  *op.Change `json:"kept_bytes"`
	Tools *op.Change `json:"tools_bytes"`
}

// share is what pruning does to one kind. inUse is the part of left that running calls hold.
type share struct {
	items              int
	freed, left, inUse int64
}

func (s share) change() *op.Change {
	if s.items == 0 {
		return nil
	}
	return &op.Change{Old: s.left + s.freed, New: s.left}
}

func (f *Family) pruneOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[pruneArgs]{
		Info: op.Info{
			Function: "prune",
			Kind:     op.Action,
			Help: "Free space in the state folder.\n\n" +
				"With no arguments it removes all from the cache that no running call uses, staged files too. " +
				"Installed files stay converged, and tags keep their digests. It works on a full disk.\n\n" +
				"With `kinds=kept` it removes the copies that rollbacks restore: earlier versions, earlier revisions " +
				"of releases, and uninstalled files. With `kinds=tools` it removes what tools' commands wrote, so they run again.",
			Example:        "keep=2GiB older_than=72h",
			Timeout:        10 * time.Minute,
			Codes:          installing.Codes,
			RunsOnFullDisk: true,
		},
		Plan: f.planPrune,
		// Each removal stands by itself, so the call can simply be made again.
		Recover: op.StartAfresh,
	})}
}

func (f *Family) planPrune(ctx context.Context, call *op.Call, args *pruneArgs) (*op.Plan, error) {
	predicted, err := f.prune(ctx, call, args, true)
	plan := &op.Plan{Result: describePruned(predicted, "Would free")}
	if len(plan.Changes) > 0 {
		plan.Apply = func(ctx context.Context) (op.Result, error) {
			pruned, err := f.prune(ctx, call, args, false)
			return describePruned(pruned, "Freed"), err
		}
	}
	return plan, err
}

func (f *Family) prune(ctx context.Context, call *op.Call, args *pruneArgs, dryRun bool) (shares map[string]share, err error) {
	shares = map[string]share{}
	before := time.Now().Add(-args.OlderThan)
	for _, kind := range args.Kinds {
		var s share
		switch kind {
		case cacheKind:
			var pruned cache.Pruned
			pruned, err = store.Prune(ctx, f.Images.Dir(), cache.PruneOptions{Keep: int64(args.Keep), UnusedFor: args.OlderThan, DryRun: dryRun})
			s = share{items: pruned.Items, freed: pruned.Freed, left: pruned.Left, inUse: pruned.InUse}
		case keptKind:
			s, err = f.pruneKept(ctx, call, before, dryRun)
		case toolsKind:
			held := statedir.Measure(f.ToolsDir).Bytes
			s, err = f.pruneOutputs(call, before, false, dryRun)
			s.left = held - s.freed
		}
		if shares[kind] = s; err != nil {
			break
		}
	}
	return shares, err
}

func (f *Family) pruneKept(ctx context.Context, call *op.Call, before time.Time, dryRun bool) (share, error) {
	installer, err := f.Installer.Open(call)
	if err != nil {
		return share{}, err
	}
	held := statedir.Measure(installer.KeptDirs()...).Bytes
	pruned, err := installer.Prune(ctx, before, dryRun)
	return share{items: pruned.Items, freed: pruned.Freed, left: held - pruned.Freed}, err
}

func sizeText(bytes int64) string { return units.BytesSize(float64(bytes)) }

func describePruned(shares map[string]share, verb string) op.Result {
	var sum share
	for _, s := range shares {
		sum = share{items: sum.items + s.items, freed: sum.freed + s.freed, left: sum.left + s.left, inUse: sum.inUse + s.inUse}
	}
	result := op.Result{
		Comment: fmt.Sprintf("%s %s, leaving %s.", verb, sizeText(sum.freed), sizeText(sum.left)),
		Changes: op.ChangesOf(pruneChanges{Cache: shares[cacheKind].change(), Kept: shares[keptKind].change(), Tools: shares[toolsKind].change()}),
		Data:    map[string]any{"items": sum.items, "freed_bytes": sum.freed, "left_bytes": sum.left, "in_use_bytes": sum.inUse},
	}
	if _, hasCache := shares[cacheKind]; sum.items == 0 && hasCache && len(shares) == 1 {
		result.Comment = fmt.Sprintf("Nothing to prune; the cache holds %s.", sizeText(sum.left))
	} else if sum.items == 0 {
		result.Comment = fmt.Sprintf("Nothing to prune; %s stay.", sizeText(sum.left))
	}
	if sum.inUse > 0 {
		result.Comment += fmt.Sprintf(" Running calls use %s.", sizeText(sum.inUse))
	}
	return result
}
