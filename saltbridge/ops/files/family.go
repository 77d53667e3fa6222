// Package files installs files and tools from images, takes them back,
// lists and removes them, and looks after the space that all this takes.
package files

import (
	"slices"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/installing"
	"saltbridge/saltbridge/ops/pulling"
	"saltbridge/saltbridge/ops/running"
	"saltbridge/saltbridge/service"
)

// Family holds what its operations use.
type Family struct {
	Images    *pulling.Images
	Installer installing.Installer
	Runner    *running.Runner
	// ToolsDir keeps what tools' commands wrote.
	ToolsDir string
	StateDir string
	// Units knows which services use a file.
	Units service.Ledger
}

// Operations declares them.
func (f *Family) Operations() []*op.Operation {
	return slices.Concat(f.extractOperations(), f.toolOperations(), f.rollbackOperations(), f.inventoryOperations(),
		f.releaseOperations(), f.uninstallOperations(), f.usageOperations(), f.pruneOperations())
}
