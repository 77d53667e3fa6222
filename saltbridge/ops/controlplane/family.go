// Package controlplane declares the operations on a cluster's control plane.
package controlplane

import "saltbridge/saltbridge/op"

// Family holds what its operations use.
type Family struct {
	StaticPods StaticPods
}

// Operations declares them.
func (f *Family) Operations() []*op.Operation {
	return []*op.Operation{
		etcdHealthOperation(),
		snapshotOperation(),
		certificatesOperation(),
		f.StaticPods.ensureOperation(),
		f.StaticPods.restartOperation(),
	}
}
