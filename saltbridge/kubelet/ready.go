package kubelet

import (
	"context"
	"time"

	"saltbridge/saltbridge/check"
	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/service"
	"saltbridge/saltbridge/systemd"
)

// heartbeatInterval spares the API server when many nodes wait at once.
const heartbeatInterval = 200 * time.Millisecond

// Proof is what the API server said of a kubelet that is ready.
type Proof struct{ Node, Version string }

// Readiness follows a kubelet through one wait, in which it may restart.
type Readiness struct {
	// Node and HealthURL, when empty, follow from the kubelet's flags.
	Node, HealthURL string
	// Version, if set, is what the node must report.
	Version string
	Connect func(systemd.Status) (*kube.Client, error)
	// Inspection is nil when nothing is known of the unit's earlier runs.
	Inspection *service.Inspection
	// Proof is set while the heartbeat passes.
	Proof Proof

	invocation string
	pulse      *Heartbeat
	asked      time.Time
	missing    error
}

// Checks gives what a kubelet must pass, beyond what any service must.
func (r *Readiness) Checks(s systemd.Status) []check.Check {
	return []check.Check{
		check.Of("heartbeat", func(ctx context.Context) error { return r.heartbeat(ctx, s) }),
		check.Of("health", func(ctx context.Context) error { return r.health(ctx, s) }),
	}
}

func (r *Readiness) heartbeat(ctx context.Context, s systemd.Status) (err error) {
	node := r.Node
	if node == "" {
		if node, err = NodeName(CommandOf(s)); err != nil {
			return err
		}
	}
	// The name changes when a wrapper goes on to run the kubelet.
	if r.pulse == nil || r.invocation != s.Invocation || r.pulse.Node != node {
		client, err := r.Connect(s)
		if err != nil {
			return err
		}
		heard := r.Inspection != nil && r.Inspection.Proof(s) == node
		r.pulse = &Heartbeat{Client: client, Node: node, Version: r.Version, Uptime: s.Uptime, Heard: heard}
		r.invocation, r.missing = s.Invocation, nil
	}
	if r.missing == nil || time.Since(r.asked) >= heartbeatInterval {
		r.asked = time.Now()
		r.missing, r.Proof = r.pulse.Check(ctx), Proof{}
	}
	if r.missing == nil {
		r.Proof = Proof{Node: node, Version: r.pulse.Reported}
	}
	return r.missing
}

func (r *Readiness) health(ctx context.Context, s systemd.Status) (err error) {
	url := r.HealthURL
	if url == "" {
		if url, err = CommandOf(s).HealthURL(); url == "" {
			return err
		}
	}
	return HealthProbe(url).Check(ctx)
}

// HealthProbe asks a kubelet's health endpoint.
func HealthProbe(url string) service.Probe {
	return service.Probe{HTTP: url, Timeout: requestTimeout}
}
