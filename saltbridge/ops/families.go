// Package ops lists the families of operations, and gives each what it uses.
package ops

import (
	"log/slog"
	"path/filepath"

	"saltbridge/saltbridge/config"
	"saltbridge/saltbridge/kube/staticpod"
	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/boot"
	"saltbridge/saltbridge/ops/calico"
	"saltbridge/saltbridge/ops/containers"
	"saltbridge/saltbridge/ops/controlplane"
	"saltbridge/saltbridge/ops/files"
	"saltbridge/saltbridge/ops/host"
	"saltbridge/saltbridge/ops/images"
	"saltbridge/saltbridge/ops/installing"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/ops/nodes"
	"saltbridge/saltbridge/ops/pulling"
	"saltbridge/saltbridge/ops/running"
	"saltbridge/saltbridge/ops/services"
	"saltbridge/saltbridge/ops/workloads"
	"saltbridge/saltbridge/service"
	"saltbridge/saltbridge/statedir"
)

// Setup is what the operations of one process work with. An empty one gives a
// catalogue that is good for help and generated files.
type Setup struct {
	Version string
	Config  config.Config
	Dir     statedir.Dir
	Log     *slog.Logger
	// NameOfJob looks a job up in the history.
	NameOfJob func(id string) (function, name string)
	// DaemonError says why the command line, running the doctor itself, reached no daemon.
	DaemonError func() error
}

// Catalogue declares every operation. It opens nothing.
func (s Setup) Catalogue() op.Catalogue {
	imageSet := &pulling.Images{Config: &s.Config, InstanceID: s.Dir.ID, Log: s.Log}
	cluster := kubeapi.Cluster{Kubeconfig: s.Config.Kubeconfig}
	ledger := service.Ledger{Dir: s.folder("units")}
	records := once.Store{Dir: s.folder("once"), Key: s.Dir.Key, NameOf: s.NameOfJob}
	runner := &running.Runner{
		Images: imageSet, Installer: s.Installer(), Once: records,
		OrphansDir: s.folder("strays"), InstanceID: s.Dir.ID, Log: s.Log,
	}
	catalogue := op.Catalogue{}
	add := func(title string, family interface{ Operations() []*op.Operation }) {
		catalogue.AddFamily(title, family.Operations())
	}

	add("Images", &images.Family{Images: imageSet})
	add("Files", &files.Family{
		Images: imageSet, Installer: s.Installer(), Runner: runner,
		ToolsDir: s.folder("tools"), StateDir: s.Config.StateDir, Units: ledger,
	})
	add("Containers", &containers.Family{Runner: runner, Cluster: cluster, Once: records})
	add("Nodes", &nodes.Family{Cluster: cluster})
	add("Workloads", &workloads.Family{Cluster: cluster, Images: imageSet, Once: records, InstanceID: s.Dir.ID})
	add("Services", &services.Family{Cluster: cluster, Ledger: ledger})
	add("Boot hooks and redirects", &boot.Family{
		Images: imageSet, Ledger: ledger, RunContainer: catalogue["run_container"],
		StateDir: s.Config.StateDir, DockerHost: s.Config.DockerHost,
	})
	add("Calico", &calico.Family{Cluster: cluster, BackupDir: s.folder("calico")})
	add("Control plane", &controlplane.Family{
		Cluster: cluster,
		StaticPods: controlplane.StaticPods{
			Cluster: cluster,
			Ledger:  staticpod.Ledger{Dir: s.folder("static-pods"), Key: s.Dir.Key}, RuntimeSocket: s.Config.ContainerdAddress,
		},
	})
	add("Host", &host.Family{Images: imageSet, Config: &s.Config, Version: s.Version, InstanceID: s.Dir.ID, DaemonError: s.DaemonError})

	for _, operation := range catalogue {
		operation.PredictWhenMissing(mayBeProvided)
	}
	return catalogue
}

// Installer is also what the job engine hands unreported installs to.
func (s Setup) Installer() installing.Installer {
	return installing.Installer{Dir: s.folder("install")}
}

func (s Setup) folder(name string) string { return filepath.Join(s.Config.StateDir, name) }
