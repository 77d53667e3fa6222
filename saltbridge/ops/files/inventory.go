package files

import (
	"context"
	"fmt"
	"time"

	"saltbridge/saltbridge/install"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/installing"
)

type inventoryArgs struct {
	Name    string `arg:"name,path" default:"/" help:"List only this file, or what lies below this directory."`
	Drifted bool   `arg:"drifted" help:"List only the files that have drifted."`
}

type inventoryItem struct {
	installing.Description
	Source  string   `json:"source,omitempty"`
	Owners  []string `json:"owners"`
	Release string   `json:"release,omitempty"`
	Drifted bool     `json:"drifted"`
	Drift   []string `json:"drift,omitempty"`
}

func (f *Family) inventoryOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[inventoryArgs]{
		Info: op.Info{
			Function: "inventory", Kind: op.Query, Timeout: 5 * time.Minute, Codes: installing.Codes,
			Help: `List each managed file with its image, its digest and whether it has drifted.

The data's ` + "`files`" + ` maps each path, with links in its parents resolved, to what
was installed there. For a file that has drifted, ` + "`drift`" + ` says how: missing,
type, content, mode, user, group or capabilities. A directory is listed only
when it has drifted.`,
			Example: "/opt/cni/bin",
		},
		Plan: f.planInventory,
	})}
}

func (f *Family) planInventory(ctx context.Context, call *op.Call, args *inventoryArgs) (*op.Plan, error) {
	installer, err := f.Installer.Open(call)
	if err != nil {
		return nil, err
	}
	managed, warnings, err := installer.Inventory(ctx, args.Name)
	if err != nil {
		return nil, err
	}
	files, names, drifted := map[string]inventoryItem{}, installing.AccountNames{}, 0
	for _, file := range managed {
		drift := fileDrift(file.Installed, file.Now)
		if len(drift) > 0 {
			drifted++
		} else if args.Drifted {
			continue
		}
		files[file.Path] = inventoryItem{
			Description: names.Describe(&file.Installed, &file.Origin),
			Source:      file.Origin.Source, Owners: file.Owners, Release: file.Release, Drifted: len(drift) > 0, Drift: drift,
		}
	}
	comment := fmt.Sprintf("Managed files: %d, of which drifted: %d", len(managed), drifted)
	return &op.Plan{Result: op.Result{Comment: comment, Data: map[string]any{"files": files}, Warnings: warnings}}, nil
}

func fileDrift(installed install.State, now *install.State) []string {
	if now == nil {
		return []string{"missing"}
	}
	var drift []string
	note := func(what string, differs bool) {
		if differs {
			drift = append(drift, what)
		}
	}
	note("type", now.Kind != installed.Kind)
	note("content", now.Kind != installed.Kind || now.SHA256 != installed.SHA256 || now.Target != installed.Target)
	note("mode", now.Mode != installed.Mode)
	note("user", now.UID != installed.UID)
	note("group", now.GID != installed.GID)
	note("capabilities", now.Capabilities != installed.Capabilities)
	return drift
}
