package ops

import (
	"errors"
	"io/fs"
	"os/exec"
	"slices"

	"saltbridge/saltbridge/calico/datastore"
	"saltbridge/saltbridge/etcd"
	"saltbridge/saltbridge/hook"
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/apply"
	"saltbridge/saltbridge/kube/node"
	"saltbridge/saltbridge/kube/resource"
	"saltbridge/saltbridge/kube/staticpod"
	"saltbridge/saltbridge/kube/workload"
	"saltbridge/saltbridge/netfilter"
)

// providedByStates are the failures that an earlier Salt state could prevent.
// What a registry or an image lacks is not among them: a dry run is there to
// find a mistyped tag or path.
var providedByStates = []error{
	fs.ErrNotExist, exec.ErrNotFound,
	image.ErrNoRuntime, image.ErrNotHeld,
	kube.ErrNoKubeconfig, kube.ErrUnreachable, node.ErrUnknown, workload.ErrNone, staticpod.ErrNoRuntime,
	resource.ErrUnknownKind, apply.ErrNoNamespace,
	netfilter.ErrNoIptables, netfilter.ErrNoAddress,
	hook.ErrNoDependency,
	etcd.ErrNotConfigured, etcd.ErrUnreachable,
	datastore.ErrNotConfigured, datastore.ErrNoData,
}

func mayBeProvided(err error) bool {
	return slices.ContainsFunc(providedByStates, func(missing error) bool { return errors.Is(err, missing) })
}
