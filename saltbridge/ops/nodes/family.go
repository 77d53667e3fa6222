// Package nodes cordons, drains and describes Kubernetes nodes.
package nodes

import (
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

// Family holds what its operations use.
type Family struct {
	Cluster kubeapi.Cluster
}

// Operations declares them.
func (f *Family) Operations() []*op.Operation {
	return append(f.nodeOperations(),
		f.waitEvictedOperation(), f.surveyOperation(), f.checkDrainsOperation(), f.avoidOperation(), f.checkServersOperation())
}
