// Package calico checks Calico and its upgrades, and migrates its datastore.
package calico

import (
	"slices"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

// Family holds what its operations use.
type Family struct {
	Cluster kubeapi.Cluster
	// BackupDir is where a migration saves the old data by default.
	BackupDir string
}

// Operations declares them.
func (f *Family) Operations() []*op.Operation {
	return slices.Concat(f.healthOperations(), f.migrationOperations(), f.upgradeOperations())
}
