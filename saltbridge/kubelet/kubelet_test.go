package kubelet

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"saltbridge/saltbridge/kube/kubetest"

	corev1 "k8s.io/api/core/v1"
)

func TestCheckSkew(t *testing.T) {
	for pair, allowed := range map[[2]string]bool{
		{"v1.34.9", "v1.34.0"}: true, {"v1.31.0+k3s1", "v1.34.3-eks-1"}: true, {"v1.25.0", "v1.28.0"}: true, {"v1.24.0", "v1.26.0"}: true,
		{"v1.35.0-rc.1", "v1.34.3"}: false, {"v1.30.0", "v1.34.3"}: false, {"v1.24.0", "v1.27.0"}: false, {"v1.1.0", "v2.1.0"}: false,
	} {
		if err := CheckSkew(pair[0], pair[1]); (err == nil) != allowed || err != nil && !errors.Is(err, ErrSkew) {
			t.Errorf("%v: got %v", pair, err)
		}
	}
}

func TestVersionMatches(t *testing.T) {
	for wanted, matches := range map[string]bool{
		"1.34": true, "v1.34.3": true, "1.34.3+k3s1": true, "1.3": false, "1.34.30": false, "v1.34.3+k3s2": false,
	} {
		if CheckVersion(wanted) != nil || VersionMatches("v1.34.3+k3s1", wanted) != matches {
			t.Errorf("%s: want %v", wanted, matches)
		}
	}
}

func TestHeartbeatNeedsAChange(t *testing.T) {
	// Each pulse is the status's and the lease's timestamp; zero is none.
	for name, c := range map[string]struct {
		uptime time.Duration
		pulses [][2]int64
		heard  bool
	}{
		"silence":                {time.Hour, [][2]int64{{5, 5}, {5, 5}}, false},
		"a post, clock set back": {0, [][2]int64{{5, 5}, {4, 5}}, true},
		"a first post":           {0, [][2]int64{{0, 0}, {1, 0}}, true},
		"deleted":                {time.Hour, [][2]int64{{5, 5}, {0, 0}}, false},
		"young, one renewal":     {0, [][2]int64{{5, 5}, {5, 6}}, false},
		"young, two renewals":    {0, [][2]int64{{5, 5}, {5, 6}, {5, 7}}, true},
		"a lease is first read":  {time.Hour, [][2]int64{{5, 0}, {5, 5}}, false},
		"settled, one renewal":   {time.Hour, [][2]int64{{5, 5}, {5, 6}}, true},
	} {
		h := Heartbeat{Uptime: c.uptime}
		for _, p := range c.pulses {
			h.observe(pulse{time.Time{}.Add(time.Duration(p[0])), time.Time{}.Add(time.Duration(p[1]))})
		}
		if h.Heard != c.heard {
			t.Errorf("%s: heard is %v", name, h.Heard)
		}
	}
}

func TestAHeartbeatIsHeardWhereLeasesAreForbidden(t *testing.T) {
	var posts atomic.Int32
	h := Heartbeat{Node: "n", Client: kubetest.Scripted(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/api/v1/nodes/n" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "Node", "status": {"conditions": [
			{"type": "Ready", "status": "True", "lastHeartbeatTime": "2020-01-01T00:00:0%dZ"}]}}`, posts.Add(1))
	})}
	kubetest.WantError(t, h.Check(t.Context()), "has sent no heartbeat")
	if err := h.Check(t.Context()); !h.Heard {
		t.Errorf("got %v", err)
	}
}

func TestAnotherHostsNodeIsNotOurs(t *testing.T) {
	var node corev1.Node
	node.Status.NodeInfo.BootID = "other"
	if err := checkBootID(&node); err == nil || !strings.Contains(err.Error(), "another boot id") {
		t.Errorf("got %v", err)
	}
}

func TestHealthURL(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"base": "healthzPort: 1\nhealthzBindAddress: '::1'", "2.conf": `{"healthzPort": 2}`} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for flags, want := range map[string]string{
		"":                                   "http://127.0.0.1:10248/healthz",
		"--config DIR/base":                  "http://[::1]:1/healthz",
		"--config=DIR/base --config-dir=DIR": "http://[::1]:2/healthz",
		"--config=DIR/base --healthz-port=3 --healthz-bind-address=0.0.0.0": "http://127.0.0.1:3/healthz",
		"--healthz-port=0": "",
	} {
		if got, err := Command(strings.Fields(strings.ReplaceAll(flags, "DIR", dir))).HealthURL(); got != want || err != nil {
			t.Errorf("%s: got %q, %v", flags, got, err)
		}
	}
}

func TestOnlyAKubeletIsAskedForItsVersion(t *testing.T) {
	for program, want := range map[string]string{
		"/bin/kubelet-1.34": "/bin/kubelet-1.34 --version", "/hyperkube": "/hyperkube kubelet --version",
		"/bin/kubelet-wrapper": "", "/bin/sh": "",
	} {
		command := Command{program}
		if command.IsKubelet() != (want != "") || want != "" && strings.Join(command.VersionCommand(), " ") != want {
			t.Errorf("%s: want %q", program, want)
		}
	}
}

func FuzzKubeletVersion(f *testing.F) {
	f.Add("a warning\nKubernetes v1.34.3\n")
	f.Fuzz(func(t *testing.T, output string) {
		if version, err := ParseVersion(output); err == nil && (!VersionMatches(version, version) || errors.Is(CheckSkew(version, version), ErrSkew)) {
			t.Fatalf("%q disagrees with itself", version)
		}
	})
}

func TestNodeName(t *testing.T) {
	host, _ := os.Hostname()
	for line, want := range map[string]string{
		"kubelet --v=2":                                        strings.ToLower(host),
		"kubelet --hostname-override=":                         strings.ToLower(host),
		"kubelet --hostname-override Worker-1":                 "worker-1",
		"kubelet --hostname-override=a --hostname_override=B2": "b2",
	} {
		if got, err := NodeName(strings.Fields(line)); got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", line, got, err, want)
		}
	}
}
