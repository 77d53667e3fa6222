// Package containers runs containers and the conformance suite, and manages the records of once.
package containers

import (
	"slices"

	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/ops/running"
)

// Family holds what its operations use.
type Family struct {
	Runner  *running.Runner
	Cluster kubeapi.Cluster
	Once    once.Store
}

// Operations declares them.
func (f *Family) Operations() []*op.Operation {
	return slices.Concat(f.containerOperations(), f.conformanceOperations(), f.onceOperations())
}
