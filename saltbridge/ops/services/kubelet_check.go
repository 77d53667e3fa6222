package services

import (
	"cmp"
	"context"
	"time"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kubelet"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/systemd"
)

// heartbeatInterval spares the API server when many nodes wait at once.
const heartbeatInterval = 200 * time.Millisecond

// kubeletProof is what the API server said of a kubelet that is ready.
type kubeletProof struct{ Node, Version string }

// kubeletCheck follows a kubelet through one wait, in which it may restart.
type kubeletCheck struct {
	family     *Family
	call       *op.Call
	wait       *KubeletWait
	inspection *systemd.Inspection
	proof      kubeletProof

	invocation string
	pulse      *kubelet.Heartbeat
	asked      time.Time
	missing    error
}

func kubeletProcessOf(s systemd.Status) (process systemd.Process, found bool) {
	for _, process := range s.Processes() {
		if kubelet.KubeletCommand(process.CommandLine).IsKubelet() {
			return process, true
		}
	}
	return process, false
}

// kubeletCommandOf prefers the running kubelet's command line, in which
// systemd has expanded the variables, to the unit's.
func kubeletCommandOf(s systemd.Status) kubelet.KubeletCommand {
	if process, found := kubeletProcessOf(s); found {
		return process.CommandLine
	}
	if processes := s.Processes(); len(processes) > 0 {
		return processes[0].CommandLine
	}
	return s.Arguments
}

func (w *KubeletWait) client(f *Family, call *op.Call, s systemd.Status) (*kube.Client, error) {
	args := w.KubeArgs
	args.Kubeconfig = cmp.Or(args.Kubeconfig, f.Cluster.Kubeconfig, kubeletCommandOf(s).Flag("--kubeconfig"))
	return f.Cluster.Client(call, args)
}

func (c *kubeletCheck) heartbeat(ctx context.Context, s systemd.Status) (err error) {
	node := c.wait.Node
	if node == "" {
		if node, err = kubelet.NodeName(kubeletCommandOf(s)); err != nil {
			return err
		}
	}
	// The name changes when a wrapper goes on to run the kubelet.
	if c.pulse == nil || c.invocation != s.Invocation || c.pulse.Node != node {
		client, err := c.wait.client(c.family, c.call, s)
		if err != nil {
			return err
		}
		heard := c.inspection != nil && c.inspection.Proof(s) == node
		c.pulse = &kubelet.Heartbeat{Client: client, Node: node, Version: c.wait.Version, Uptime: s.Uptime, Heard: heard}
		c.invocation, c.missing = s.Invocation, nil
	}
	if c.missing == nil || time.Since(c.asked) >= heartbeatInterval {
		c.asked = time.Now()
		c.missing, c.proof = c.pulse.Check(ctx), kubeletProof{}
	}
	if c.missing == nil {
		c.proof = kubeletProof{Node: node, Version: c.pulse.Reported}
	}
	return c.missing
}

func (c *kubeletCheck) health(ctx context.Context, s systemd.Status) (err error) {
	url := c.wait.HealthURL
	if url == "" {
		if url, err = kubeletCommandOf(s).HealthURL(); url == "" {
			return err
		}
	}
	return kubeletHealthProbe(url).Check(ctx, s)
}

func kubeletHealthProbe(url string) systemd.Probe {
	return systemd.Probe{HTTP: url, Timeout: 5 * time.Second}
}
