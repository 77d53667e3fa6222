package files

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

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

The data's ` + "`kinds`" + ` has cache, kept, tools, receipts, jobs and other, each with its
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
	// The slash follows a link that stands for the folder.
	measure := func(dir string) statedir.Usage { return statedir.Measure(dir + "/") }
	kept, installs := statedir.Measure(installer.KeptDirs()...), measure(f.Installer.Dir)
	named := []string{f.Images.Dir(), f.ToolsDir, f.Installer.Dir, filepath.Join(f.StateDir, "jobs")}
	var others []string
	entries, err := os.ReadDir(f.StateDir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if path := filepath.Join(f.StateDir, entry.Name()); !slices.Contains(named, path) {
			others = append(others, path)
		}
	}
	kinds := map[string]kindUsage{}
	var total kindUsage
	for kind, usage := range map[string]statedir.Usage{
		cacheKind: measure(f.Images.Dir()), keptKind: kept, toolsKind: measure(f.ToolsDir),
		"receipts": {Bytes: max(0, installs.Bytes-kept.Bytes), Files: max(0, installs.Files-kept.Files)},
		"jobs":     measure(filepath.Join(f.StateDir, "jobs")), "other": statedir.Measure(others...),
	} {
		kinds[kind] = kindUsage{Usage: usage, Prunable: prunable[kind].freed}
		total.Bytes, total.Prunable = total.Bytes+usage.Bytes, total.Prunable+prunable[kind].freed
	}
	return &op.Plan{Result: op.Result{
		Comment: fmt.Sprintf("%s holds %s; prune would free %s, or %s with kinds=all",
			f.StateDir, sizeText(total.Bytes), sizeText(prunable[cacheKind].freed), sizeText(total.Prunable)),
		Data: map[string]any{"path": f.StateDir, "bytes": total.Bytes, "prunable_bytes": total.Prunable, "kinds": kinds},
	}}, nil
}
