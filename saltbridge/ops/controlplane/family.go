// Package controlplane declares the operations on a cluster's control plane.
package controlplane

import "saltbridge/saltbridge/op"

// Operations lists the family.
func Operations() []*op.Operation {
	return []*op.Operation{
		etcdHealthOperation(),
		snapshotOperation(),
		certificatesOperation(),
	}
}
