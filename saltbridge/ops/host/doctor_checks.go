package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/kubeconfig"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/systemd"
)

// leastFreeBytes is about what staging a kubelet and its tools takes.
const leastFreeBytes = 512 << 20

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func (f *Family) examineSocket(context.Context) finding {
	path := f.Config.Socket
	const start = "start it with `systemctl enable --now saltbridge`; if that fails, read `journalctl -u saltbridge`"
	info, err := os.Stat(path)
	switch {
	case op.CodeOf(f.DaemonError()) == op.Denied, errors.Is(err, fs.ErrPermission):
		return findingProblem("this user may not use "+path, "run as root, or as the daemon's user")
	case err != nil || f.DaemonError() != nil:
		return findingProblem("no daemon answers at "+path, start)
	case info.Mode().Perm()&0o077 != 0:
		return findingProblem(fmt.Sprintf("%s has mode %04o", path, info.Mode().Perm()), "chmod 0600 %s, and set SocketMode=0600 in saltbridge.socket", path)
	}
	return findingOK("%s, saltbridge %s", path, f.Version)
}

func (f *Family) examineStateDir(context.Context) finding {
	dir := f.Config.StateDir
	info, err := os.Stat(dir)
	if errors.Is(err, fs.ErrNotExist) && f.DaemonError() != nil {
		return findingAbsent("there is no "+dir+" yet", "the daemon makes it when it starts")
	}
	if err == nil && !info.IsDir() {
		err = unix.ENOTDIR
	}
	if err == nil {
		err = unix.Access(dir, unix.R_OK|unix.W_OK|unix.X_OK)
	}
	switch {
	case err != nil:
		return findingProblem(fmt.Sprintf("cannot use %s: %v", dir, err), "run as root; make state_dir a directory on a writable file system, and restart the daemon")
	case info.Mode().Perm() != 0o700:
		return findingProblem(fmt.Sprintf("%s has mode %04o", dir, info.Mode().Perm()), "chmod 0700 %s", dir)
	}
	return findingOK("%s", dir)
}

func (f *Family) examineFreeSpace(context.Context) finding {
	dir := f.Config.StateDir
	for isMissing(dir) {
		dir = filepath.Dir(dir)
	}
	const remedy = "run `saltbridge prune`, free space on that file system, or move state_dir"
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return findingProblem(fmt.Sprintf("cannot measure %s: %v", dir, err), "run as root, and see the state_dir check")
	}
	free := stat.Bavail * uint64(stat.Bsize)
	switch {
	case free < leastFreeBytes:
		return findingProblem(fmt.Sprintf("only %d MiB free at %s", free>>20, dir), remedy)
	case stat.Files > 0 && stat.Ffree == 0:
		return findingProblem("no inodes left at "+dir, remedy)
	}
	return findingOK("%.1f GiB free at %s", float64(free)/(1<<30), dir)
}

func (f *Family) examineDocker(ctx context.Context) finding {
	return f.examineRuntime(ctx, image.ViaDocker, f.Config.DockerHost, "docker_host")
}

func (f *Family) examineContainerd(ctx context.Context) finding {
	return f.examineRuntime(ctx, image.ViaContainerd, f.Config.ContainerdAddress, "containerd_address")
}

func (f *Family) examineRuntime(ctx context.Context, runtime image.Via, address, key string) finding {
	remedy := fmt.Sprintf("start it with `systemctl start %s`, or set %s in the configuration", runtime, key)
	if socket := strings.TrimPrefix(address, "unix://"); filepath.IsAbs(socket) && isMissing(socket) && f.Config.Runtime != string(runtime) {
		return findingAbsent("there is no "+socket, "if this host should have it, "+remedy)
	}
	if _, err := f.Images.Runtimes().Choose(ctx, runtime); err != nil {
		return findingProblem(err, "%s", remedy)
	}
	return findingOK("answers at %s", address)
}

func examineSystemd(ctx context.Context) finding {
	if isMissing("/run/systemd/system") {
		return findingAbsent("this host was not booted with systemd", "the service, kubelet, hook and redirect states need it")
	}
	manager, err := systemd.Connect(ctx)
	if err != nil {
		return findingProblem(err, "run as root; if `systemctl status` fails too, try `systemctl daemon-reexec`")
	}
	manager.Close()
	return findingOK("answers over D-Bus")
}

func (f *Family) examineKubeconfig(ctx context.Context) finding {
	const set = "set kubeconfig in the configuration to a file that works with `kubectl --kubeconfig`"
	client, err := kube.Connect(kube.Target{Kubeconfig: f.Config.Kubeconfig})
	if errors.Is(err, kube.ErrNoKubeconfig) {
		return findingAbsent("none is set, and none is in the usual places", "for the Kubernetes states, "+set)
	}
	if err != nil {
		return findingProblem(err, set)
	}
	// Anyone may ask for the server's version; these questions take a login.
	evicts, err := client.May(ctx, "create", "pods", "eviction")
	var readsAllNodes bool
	if err == nil {
		readsAllNodes, err = client.May(ctx, "get", "nodes", "")
	}
	server := client.Server()
	switch {
	case op.CodeOf(kubeapi.Error(err)) == op.Denied:
		return findingProblem(fmt.Sprintf("%s refuses the login in %s: %v", server, client.Kubeconfig, err), "renew its credentials, or %s", set)
	case errors.Is(err, kubeconfig.ErrPlugin):
		return findingProblem(fmt.Sprintf("cannot log in with %s: %v", client.Kubeconfig, err), "repair the plugin, or %s", set)
	case err != nil:
		return findingProblem(fmt.Sprintf("cannot reach the server in %s: %v", client.Kubeconfig, err), "check that the API server runs, or %s", set)
	case !evicts:
		return findingOK("%s logs in at %s, and may not drain nodes", client.Kubeconfig, server)
	case !readsAllNodes:
		return findingOK("%s logs in at %s, and may not drain every node; a kubelet may drain its own", client.Kubeconfig, server)
	}
	return findingOK("%s logs in at %s", client.Kubeconfig, server)
}
