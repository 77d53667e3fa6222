package files

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"saltbridge/saltbridge/image/cache"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/installing"
	"saltbridge/saltbridge/statedir"
)

type diskUsageArgs struct {
	OlderThan time.Duration `arg:"older_than" default:"0" help:"Count as prunable only what prune would remove with this older_than."`
}

type kindUsage struct {
	statedir.Usage
	Prunable int64 `json:"prunable_bytes"`
}

func (f *Family) usageOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[diskUsageArgs]{
		Info: op.Info{
			Function: "disk_usage", Kind: op.Query, Timeout: 5 * time.Minute, Codes: installing.Codes,
			Help: `Say what the state folder holds, by kind, and what prune would free.

The data's ` + "`kinds`" + ` has cache, kept, tools, images, receipts, jobs, backups and other, each with its
` + "`bytes`, its number of `files`, and the `prunable_bytes`" + ` that prune would free if
it were given that kind.`,
			Example: "older_than=720h",
		},
		Plan: f.planDiskUsage,
	})}
}

func (f *Family) planDiskUsage(ctx context.Context, call *op.Call, args *diskUsageArgs) (*op.Plan, error) {
	prunable, err := f.prune(ctx, call, &pruneArgs{OlderThan: args.OlderThan, Kinds: prunableKinds}, true)
	if err != nil {
		return nil, err
	}
	installer, err := f.Installer.Open(call)
	if err != nil {
		return nil, err
	}
	usages, err := f.measureKinds(installer.KeptDirs())
	if err != nil {
		return nil, err
	}
	kinds := map[string]kindUsage{}
	var total kindUsage
	for kind, usage := range usages {
		kinds[kind] = kindUsage{Usage: usage, Prunable: prunable[kind].freed}
		total.Bytes, total.Prunable = total.Bytes+usage.Bytes, total.Prunable+prunable[kind].freed
	}
	return &op.Plan{Result: op.Result{
		Comment: fmt.Sprintf("%s holds %s; prune would free %s, or %s with kinds=all",
			f.StateDir, sizeText(total.Bytes), sizeText(prunable[cacheKind].freed), sizeText(total.Prunable)),
		Data: map[string]any{"path": f.StateDir, "bytes": total.Bytes, "prunable_bytes": total.Prunable, "kinds": kinds},
	}}, nil
}

func (f *Family) measureKinds(keptDirs []string) (map[string]statedir.Usage, error) {
	entries, err := os.ReadDir(f.StateDir)
	if err != nil {
		return nil, err
	}
	var everything []string
	for _, entry := range entries {
		everything = append(everything, filepath.Join(f.StateDir, entry.Name()))
	}
	// take measures folders, which then do not count as other.
	take := func(dirs ...string) (usage statedir.Usage) {
		everything = slices.DeleteFunc(everything, func(path string) bool { return slices.Contains(dirs, path) })
		for _, dir := range dirs {
			usage = usage.Plus(statedir.Measure(dir + "/")) // the slash follows a link that stands for the folder
		}
		return usage
	}
	inState := func(name string) string { return filepath.Join(f.StateDir, name) }
	kept := take(keptDirs...)
	known := take(filepath.Join(f.Images.Dir(), cache.TableDir), filepath.Join(f.Images.Dir(), cache.TreesDir))
	usages := map[string]statedir.Usage{
		cacheKind:  take(f.Images.Dir()).Minus(known),
		keptKind:   kept,
		toolsKind:  take(f.ToolsDir),
		"images":   known.Plus(take(inState("manifests"), inState("signatures"))),
		"receipts": take(f.Installer.Dir).Minus(kept),
		"jobs":     take(inState("jobs")),
		"backups":  take(inState("calico")),
	}
	usages["other"] = statedir.Measure(everything...)
	return usages, nil
}
