// Package host reports on the daemon and on what it depends on.
package host

import (
	"slices"

	"saltbridge/saltbridge/config"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/pulling"
)

// Family holds what its operations use.
type Family struct {
	Images  *pulling.Images
	Config  *config.Config
	Version string
	// InstanceID is the state folder's random id.
	InstanceID string
	// DaemonError says why the command line, running the doctor itself, reached no daemon.
	DaemonError func() error
}

// Operations declares them.
func (f *Family) Operations() []*op.Operation {
	return slices.Concat(f.pingOperations(), f.doctorOperations())
}
