package ops

import "saltbridge/saltbridge/op"

var families = []func(*Host) []*op.Operation{
	// Images.
	pullOps,

	// Files.

	// Containers.

	// Kubernetes.
	nodeOps,
	rolloutOps,

	// Services and hooks.

	// Calico.

	// The daemon.
}
