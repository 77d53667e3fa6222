package kubelet

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFindingTheRuntimeSocket(t *testing.T) {
	const k3s, crio = "/run/k3s/containerd/containerd.sock", "/run/crio/crio.sock"
	running := func(words string) map[string]string {
		return map[string]string{
			"proc/7/comm": "kubelet\n", "proc/7/cmdline": strings.ReplaceAll(words, " ", "\x00") + "\x00",
			"proc/7/status":    "Uid:\t0\t0\t0\t0\n",
			"etc/kubelet.yaml": "containerRuntimeEndpoint: unix:///from/file\n", crio: "",
		}
	}
	for name, c := range map[string]struct {
		files map[string]string
		// spoil makes the process one that does not count.
		spoil func(process string) error
		want  string
	}{
		"no kubelet": {},
		"a flag":     {files: running("/bin/kubelet --config /etc/kubelet.yaml --container-runtime-endpoint=unix://" + k3s), want: k3s},
		"its file":   {files: running("/bin/kubelet --config=/etc/kubelet.yaml"), want: "/from/file"},
		"a version":  {files: running("/bin/kubelet --version"), want: crio},
		"a user's": {running("kubelet --config=/etc/kubelet.yaml"), func(process string) error {
			return os.WriteFile(process+"/status", []byte("Uid:\t54321\t0\t0\t0\n"), 0o600)
		}, crio},
		"a guest's": {running("kubelet --config=/etc/kubelet.yaml"), func(process string) error {
			return os.Symlink("net:[2]", process+"/ns/net")
		}, crio},
		"k3s":           {files: map[string]string{k3s: "", crio: ""}, want: k3s},
		"RKE2, stopped": {files: map[string]string{"var/lib/rancher/rke2/agent/etc/crictl.yaml": "runtime-endpoint: " + k3s}, want: k3s},
		"kubeadm's flags": {files: map[string]string{
			"var/lib/kubelet/kubeadm-flags.env": `KUBELET_KUBEADM_ARGS="--container-runtime-endpoint=unix:///var/run/cri-dockerd.sock --v=2"`,
			"var/lib/kubelet/config.yaml":       `containerRuntimeEndpoint: ""`,
		}, want: "/var/run/cri-dockerd.sock"},
		"kubeadm's file": {files: map[string]string{"var/lib/kubelet/instance-config.yaml": "containerRuntimeEndpoint: unix:///a", crio: ""}, want: "/a"},
	} {
		t.Run(name, func(t *testing.T) {
			root := hostRoot(t.TempDir())
			err := os.MkdirAll(root.path("proc/7/ns"), 0o700)
			for file, text := range c.files {
				if err == nil {
					err = os.MkdirAll(filepath.Dir(root.path(file)), 0o700)
				}
				if err == nil {
					err = os.WriteFile(root.path(file), []byte(text), 0o600)
				}
			}
			if err == nil && c.spoil != nil {
				err = c.spoil(root.path("proc/7"))
			}
			if err != nil {
				t.Fatal(err)
			}
			if got, err := root.runtimeSocket(); got != c.want || err != nil {
				t.Errorf("got %q, %v; want %q", got, err, c.want)
			}
		})
	}
}
