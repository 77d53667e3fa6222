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
	serviceOps, kubeletOps,

	// Calico.

	// The daemon.
}
