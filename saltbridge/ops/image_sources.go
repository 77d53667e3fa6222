package ops

import (
	"sync"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/runtimes"
)

// RuntimeArgs is embedded by operations that work in Docker or containerd.
type RuntimeArgs struct {
	Runtime string `arg:"runtime" default:"auto" enum:"auto|docker|containerd" help:"The container runtime. With auto: the daemon's setting, else containerd if it runs pods, else Docker if it answers, else containerd. For pull, the kubelet's comes after the daemon's setting."`
}

type lazyRuntimes struct {
	once sync.Once
	set  *runtimes.Set
}

// runtimes returns this host's Docker and containerd, without contacting them.
func (h *Host) runtimes() *runtimes.Set {
	h.runtimeSet.once.Do(func() {
		h.runtimeSet.set = runtimes.New(runtimes.Options{
			DockerHost:          h.Config.DockerHost,
			ContainerdAddress:   h.Config.ContainerdAddress,
			ContainerdNamespace: h.Config.ContainerdNamespace,
			Default:             image.Via(h.Config.Runtime),
			InstanceID:          h.InstanceID,
			TempDir:             h.Config.StateDir,
			Store:               h.imageStore,
			Registry:            registrySource(h.Config),
		})
	})
	return h.runtimeSet.set
}
