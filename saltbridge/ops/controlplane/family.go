// Package controlplane declares the operations on a cluster's control plane.
package controlplane

import (
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

// Family holds what its operations use.
type Family struct {
	Cluster    kubeapi.Cluster
	StaticPods StaticPods
}

// Operations declares them.
func (f *Family) Operations() []*op.Operation {
	return append(f.rebootOperations(),
		f.clusterHealthOperation(),
		f.etcdHealthOperation(),
		f.snapshotOperation(),
		certificatesOperation(),
		f.StaticPods.ensureOperation(),
		f.StaticPods.restartOperation(),
	)
}
