// Package files installs files and tools from images, takes them back, and lists them.
package files

import (
	"slices"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/installing"
	"saltbridge/saltbridge/ops/pulling"
	"saltbridge/saltbridge/ops/running"
)

// Family holds what its operations use.
type Family struct {
	Images    *pulling.Images
	Installer installing.Installer
	Runner    *running.Runner
	// ToolsDir keeps what tools' commands wrote.
	ToolsDir string
}

// Operations declares them.
func (f *Family) Operations() []*op.Operation {
	return slices.Concat(f.extractOperations(), f.toolOperations(), f.rollbackOperations(), f.inventoryOperations())
}
