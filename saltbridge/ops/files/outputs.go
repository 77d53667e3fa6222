package files

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/statedir"
)

// outputGrace spares the output of a tool's command while its call may have yet to install it.
const outputGrace = time.Hour

// pruneOutputs removes what tools' commands wrote before a time. With onlyUnused it
// spares each output of which a file is installed.
func (f *Family) pruneOutputs(call *op.Call, before time.Time, onlyUnused, dryRun bool) (pruned share, err error) {
	outputs, err := os.ReadDir(f.ToolsDir)
	if errors.Is(err, fs.ErrNotExist) || len(outputs) == 0 {
		return pruned, nil
	}
	installer, err := f.Installer.Open(call)
	if err != nil {
		return pruned, err
	}
	installed, err := installer.Contents()
	if err != nil {
		return pruned, err
	}
	for _, output := range outputs {
		dir := filepath.Join(f.ToolsDir, output.Name())
		info, err := output.Info()
		files, _ := os.ReadDir(dir) // an output that has just gone is skipped
		inUse := slices.ContainsFunc(files, func(file fs.DirEntry) bool { return installed[file.Name()] })
		if err != nil || !info.ModTime().Before(before) || inUse && onlyUnused {
			continue
		}
		pruned.items, pruned.freed = pruned.items+1, pruned.freed+statedir.Measure(dir).Bytes
		if !dryRun {
			if err := os.RemoveAll(dir); err != nil {
				return pruned, err
			}
		}
	}
	return pruned, nil
}

// thenDropUnusedOutputs extends a plan that may leave some tool's output without a use.
func (f *Family) thenDropUnusedOutputs(call *op.Call, plan *op.Plan) *op.Plan {
	apply := plan.Apply
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		result, err := apply(ctx)
		if err != nil {
			return result, err
		}
		if _, err := f.pruneOutputs(call, time.Now().Add(-outputGrace), true, false); err != nil {
			result.Warnings = append(result.Warnings, "the outputs of earlier tools are still kept: "+err.Error())
		}
		return result, nil
	}
	return plan
}
