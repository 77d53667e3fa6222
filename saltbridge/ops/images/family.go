// Package images stages images' files, and puts images into runtimes.
package images

import (
	"slices"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/pulling"
)

// Family holds what its operations use.
type Family struct {
	Images *pulling.Images
}

// Operations declares them.
func (f *Family) Operations() []*op.Operation {
	return slices.Concat(f.stageOperations(), f.listOperations(), f.pullOperations(),
		f.nameOperations(), f.saveOperations(), f.loadOperations())
}
