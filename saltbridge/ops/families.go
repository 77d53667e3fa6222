package ops

import "saltbridge/saltbridge/op"

var families = []func(*Host) []*op.Operation{
	// Images.
	stageOps,
	pruneOps,
	pullOps,

	// Files.
	extractOps,
	toolOps,
	rollbackOps,
	inventoryOps,

	// Containers.
	containerOps,
	conformanceOps,
	onceOps,

	// Kubernetes.
	nodeOps,
	rolloutOps,
	podOps,

	// Services and hooks.
	serviceOps, kubeletOps, hookOps, redirectOps,

	// Calico.
	calicoHealthOps,
	calicoMigrationOps,

	// The daemon.
	pingOps,
	doctorOps,
}
