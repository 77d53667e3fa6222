package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"saltbridge/saltbridge/kubelet/process"
)

const runtimeEndpointFlag = "--container-runtime-endpoint"

// FindRuntimeSocket returns the CRI socket that this host's kubelet uses. It is
// empty on a host without a kubelet, and for a kubelet that names none.
func FindRuntimeSocket() (string, error) { return hostRoot("/").runtimeSocket() }

// FindRunning returns the command line of this host's running kubelet, or nil,
// and a time by which it had started.
func FindRunning() (Command, time.Time) { return hostRoot("/").runningKubelet() }

// Setting returns a flag's value, or else that of a text key in the kubelet's configuration.
func (c Command) Setting(flag, key string) (string, error) {
	return hostRoot("/").settingOf(c, c.configFiles(), flag, key)
}

// hostRoot is the directory that stands for /.
type hostRoot string

func (h hostRoot) path(name string) string { return filepath.Join(string(h), name) }

func (h hostRoot) runtimeSocket() (string, error) {
	endpoint, err := h.runtimeEndpoint()
	return strings.TrimPrefix(endpoint, "unix://"), err
}

func (h hostRoot) runtimeEndpoint() (string, error) {
	if command, _ := h.runningKubelet(); command != nil {
		return h.endpointOf(command, command.configFiles())
	}
	// k3s has its kubelet built in. It and RKE2 write its endpoint down for crictl.
	for _, distribution := range []string{"k3s", "rke2"} {
		endpoint, err := h.readSetting("/var/lib/rancher/"+distribution+"/agent/etc/crictl.yaml", "runtime-endpoint")
		if endpoint != "" || err != nil {
			return endpoint, err
		}
	}
	// These exist only to serve a kubelet.
	for _, socket := range []string{
		"/run/k3s/cri-dockerd/cri-dockerd.sock",
		"/run/k3s/containerd/containerd.sock",
		"/run/k0s/containerd.sock",
		"/var/snap/microk8s/common/run/containerd.sock",
	} {
		if h.has(socket) {
			return socket, nil
		}
	}
	endpoint, err := h.kubeadmEndpoint()
	if crio := "/run/crio/crio.sock"; endpoint == "" && err == nil && h.has(crio) {
		return crio, nil
	}
	return endpoint, err
}

func (h hostRoot) has(name string) bool {
	_, err := os.Stat(h.path(name))
	return err == nil
}

// kubeadmEndpoint reads what kubeadm has written for a kubelet that is not running.
func (h hostRoot) kubeadmEndpoint() (string, error) {
	text, _ := os.ReadFile(h.path("/var/lib/kubelet/kubeadm-flags.env")) // Only kubeadm writes one.
	_, flags, _ := strings.Cut(string(text), "KUBELET_KUBEADM_ARGS=")
	command := Command(strings.Fields(strings.ReplaceAll(flags, `"`, "")))
	return h.endpointOf(command, []string{"/var/lib/kubelet/config.yaml", "/var/lib/kubelet/instance-config.yaml"})
}

func (h hostRoot) endpointOf(command Command, files []string) (string, error) {
	return h.settingOf(command, files, runtimeEndpointFlag, "containerRuntimeEndpoint")
}

// settingOf takes the flag, or else the last file that has the key.
func (h hostRoot) settingOf(command Command, files []string, flag, key string) (string, error) {
	if value := command.Flag(flag); value != "" {
		return value, nil
	}
	var last string
	for _, file := range files {
		value, err := h.readSetting(file, key)
		if err != nil {
			return "", err
		}
		last = cmp.Or(value, last)
	}
	return last, nil
}

// readSetting returns nothing for a missing file.
func (h hostRoot) readSetting(file, key string) (string, error) {
	settings, err := readSettings(h.path(file))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if _, isMap := settings.(map[string]any); err == nil && settings != nil && !isMap {
		err = errors.New("it is not a YAML map")
	}
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w", file, err)
	}
	return kubeletConfig{settings}.text(key), nil
}

// runningKubelet returns the command line of this host's kubelet, or nil.
func (h hostRoot) runningKubelet() (Command, time.Time) {
	for found := range process.Kubelets(string(h)) {
		command := Command(found.Args())
		info, err := os.Stat(string(found))
		// This passes over "kubelet --version", and hyperkube as another component.
		if err == nil && command.IsKubelet() && cmp.Or(command.Flag(runtimeEndpointFlag), command.Flag("--config")) != "" {
			return command, info.ModTime()
		}
	}
	return nil, time.Time{}
}
