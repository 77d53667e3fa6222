// Package workloads runs pods and waits for rollouts.
package workloads

import (
	"slices"

	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/ops/pulling"
)

// Family holds what its operations use.
type Family struct {
	Cluster kubeapi.Cluster
	Images  *pulling.Images
	Once    once.Store
	// InstanceID is the state folder's random id, with which its pods are labelled.
	InstanceID string
}

// Operations declares them.
func (f *Family) Operations() []*op.Operation {
	return slices.Concat(f.rolloutOperations(), f.podOperations(), f.manifestOperations())
}
