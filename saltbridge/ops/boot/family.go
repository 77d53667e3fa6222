// Package boot installs what must happen at every boot: hooks and redirects.
package boot

import (
	"slices"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/pulling"
	"saltbridge/saltbridge/service"
)

// Family holds what its operations use.
type Family struct {
	Images *pulling.Images
	Ledger service.Ledger
	// RunContainer is the operation that a container hook calls.
	RunContainer *op.Operation
	// StateDir and DockerHost are handed on to hooks that call saltbridge.
	StateDir, DockerHost string
}

// Operations declares them.
func (f *Family) Operations() []*op.Operation {
	return slices.Concat(f.hookOperations(), f.redirectOperations())
}
