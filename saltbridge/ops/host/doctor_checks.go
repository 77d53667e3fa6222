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

	"saltbridge/saltbridge/check"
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

func (f *Family) checkSocket(context.Context) check.Finding {
	path := f.Config.Socket
	const start = "start it with `systemctl enable --now saltbridge`; if that fails, read `journalctl -u saltbridge`"
	info, err := os.Stat(path)
	switch {
	case op.CodeOf(f.DaemonError()) == op.Denied, errors.Is(err, fs.ErrPermission):
		return check.Fail("this user may not use %s", path).WithRemedy("run as root, or as the daemon's user")
	case err != nil || f.DaemonError() != nil:
		return check.Fail("no daemon answers at %s", path).WithRemedy(start)
	case info.Mode().Perm()&0o077 != 0:
		return check.Fail("%s has mode %04o", path, info.Mode().Perm()).
			WithRemedy("chmod 0600 %s, and set SocketMode=0600 in saltbridge.socket", path)
	}
	return check.Pass("%s, saltbridge %s", path, f.Version)
}

func (f *Family) checkStateDir(context.Context) check.Finding {
	dir := f.Config.StateDir
	info, err := os.Stat(dir)
	if errors.Is(err, fs.ErrNotExist) && f.DaemonError() != nil {
		return check.Skip("there is no %s yet", dir).WithRemedy("the daemon makes it when it starts")
	}
	if err == nil && !info.IsDir() {
		err = unix.ENOTDIR
	}
	if err == nil {
		err = unix.Access(dir, unix.R_OK|unix.W_OK|unix.X_OK)
	}
	switch {
	case err != nil:
		return check.Fail("cannot use %s: %v", dir, err).
			WithRemedy("run as root; make state_dir a directory on a writable file system, and restart the daemon")
	case info.Mode().Perm() != 0o700:
		return check.Fail("%s has mode %04o", dir, info.Mode().Perm()).WithRemedy("chmod 0700 %s", dir)
	}
	return check.Pass("%s", dir)
}

func (f *Family) checkFreeSpace(context.Context) check.Finding {
	dir := f.Config.StateDir
	for isMissing(dir) {
		dir = filepath.Dir(dir)
	}
	const remedy = "run `saltbridge prune`, free space on that file system, or move state_dir"
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return check.Fail("cannot measure %s: %v", dir, err).WithRemedy("run as root, and see the state_dir check")
	}
	free := stat.Bavail * uint64(stat.Bsize)
	switch {
	case free < leastFreeBytes:
		return check.Fail("only %d MiB free at %s", free>>20, dir).WithRemedy(remedy)
	case stat.Files > 0 && stat.Ffree == 0:
		return check.Fail("no inodes left at %s", dir).WithRemedy(remedy)
	}
	return check.Pass("%.1f GiB free at %s", float64(free)/(1<<30), dir)
}

func (f *Family) checkDocker(ctx context.Context) check.Finding {
	return f.checkRuntime(ctx, image.ViaDocker, f.Config.DockerHost, "docker_host")
}

func (f *Family) checkContainerd(ctx context.Context) check.Finding {
	return f.checkRuntime(ctx, image.ViaContainerd, f.Config.ContainerdAddress, "containerd_address")
}

func (f *Family) checkRuntime(ctx context.Context, runtime image.Via, address, key string) check.Finding {
	remedy := fmt.Sprintf("start it with `systemctl start %s`, or set %s in the configuration", runtime, key)
	if socket := strings.TrimPrefix(address, "unix://"); filepath.IsAbs(socket) && isMissing(socket) && f.Config.Runtime != string(runtime) {
		return check.Skip("there is no %s", socket).WithRemedy("if this host should have it, %s", remedy)
	}
	if _, err := f.Images.Runtimes().Choose(ctx, runtime); err != nil {
		return check.Fail("%v", err).WithRemedy("%s", remedy)
	}
	return check.Pass("answers at %s", address)
}

func checkSystemd(ctx context.Context) check.Finding {
	if isMissing("/run/systemd/system") {
		return check.Skip("this host was not booted with systemd").
			WithRemedy("the service, kubelet, hook and redirect states need it")
	}
	manager, err := systemd.Connect(ctx)
	if err != nil {
		return check.Fail("%v", err).
			WithRemedy("run as root; if `systemctl status` fails too, try `systemctl daemon-reexec`")
	}
	manager.Close()
	return check.Pass("answers over D-Bus")
}

func (f *Family) checkKubeconfig(ctx context.Context) check.Finding {
	const set = "set kubeconfig in the configuration to a file that works with `kubectl --kubeconfig`"
	client, err := kube.Connect(kube.Target{Kubeconfig: f.Config.Kubeconfig})
	if errors.Is(err, kube.ErrNoKubeconfig) {
		return check.Skip("none is set, and none is in the usual places").WithRemedy("for the Kubernetes states, %s", set)
	}
	if err != nil {
		return check.Fail("%v", err).WithRemedy(set)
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
		return check.Fail("%s refuses the login in %s: %v", server, client.Kubeconfig, err).
			WithRemedy("renew its credentials, or %s", set)
	case errors.Is(err, kubeconfig.ErrPlugin):
		return check.Fail("cannot log in with %s: %v", client.Kubeconfig, err).WithRemedy("repair the plugin, or %s", set)
	case err != nil:
		return check.Fail("cannot reach the server in %s: %v", client.Kubeconfig, err).
			WithRemedy("check that the API server runs, or %s", set)
	case !evicts:
		return check.Pass("%s logs in at %s, and may not drain nodes", client.Kubeconfig, server)
	case !readsAllNodes:
		return check.Pass("%s logs in at %s, and may not drain every node; a kubelet may drain its own", client.Kubeconfig, server)
	}
	return check.Pass("%s logs in at %s", client.Kubeconfig, server)
}
