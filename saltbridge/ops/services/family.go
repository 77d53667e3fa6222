// Package services starts and restarts units and the kubelet, and waits until they are ready.
package services

import (
	"slices"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/service"
)

// Family holds what its operations use.
type Family struct {
	Cluster kubeapi.Cluster
	Ledger  service.Ledger
}

// Operations declares them.
func (f *Family) Operations() []*op.Operation {
	return append(slices.Concat(f.serviceOperations(), f.kubeletOperations()), flagsOperation())
}
