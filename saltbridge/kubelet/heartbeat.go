package kubelet

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"saltbridge/saltbridge/kube"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// requestTimeout keeps a server that hangs from using up the whole wait.
	requestTimeout = 5 * time.Second
	// settledUptime is twice the period in which a kubelet corrects its status.
	settledUptime = 20 * time.Second
)

// Heartbeat finds out whether a node's Ready condition is the word of the
// kubelet process that runs on this host now. It compares no clocks: it notes
// the timestamps that it finds first, and waits for them to change.
//
// A kubelet posts its status when it starts, and then rarely, but renews its
// lease every ten seconds. So if the first post was missed, lease renewals
// vouch for the status, once the process has had time to correct it.
type Heartbeat struct {
	Client *kube.Client
	Node   string
	// Version, if set, is what the node must report.
	Version string
	// Uptime is how long the process had been running when this was made.
	Uptime time.Duration
	// Heard says that the process was seen to report. Set it if that is known.
	Heard bool
	// Reported is the kubelet's version in the latest answer.
	Reported string

	last     *pulse
	renewals int
}

// pulse holds the timestamps that only a kubelet writes.
type pulse struct{ status, lease time.Time }

// Check asks the API server once; its error says what is missing. The first
// call must come after any earlier kubelet process has ended.
func (h *Heartbeat) Check(ctx context.Context) error {
	if err := h.Client.LogIn(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// The lease first, so that the status is no older than what vouches for it.
	var now pulse
	var err error
	if !h.Heard {
		if now.lease, err = h.leaseRenewal(ctx); err != nil {
			return fmt.Errorf("cannot read the lease of node %s: %w", h.Node, err)
		}
	}
	node, err := h.Client.API.Nodes().Get(ctx, h.Node, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		h.observe(now)
		return fmt.Errorf("node %s is not registered; if the kubelet uses another name, give it as node", h.Node)
	}
	if err != nil {
		return fmt.Errorf("cannot read node %s: %w", h.Node, err)
	}
	ready := corev1.NodeCondition{Status: corev1.ConditionUnknown, Message: "it has posted no status"}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			ready = condition
		}
	}
	now.status, h.Reported = ready.LastHeartbeatTime.Time, node.Status.NodeInfo.KubeletVersion
	h.observe(now)
	switch {
	case !h.Heard:
		return fmt.Errorf("node %s says Ready=%s, but this kubelet process has sent no heartbeat", h.Node, ready.Status)
	case ready.Status != corev1.ConditionTrue:
		return fmt.Errorf("node %s is not Ready: %s", h.Node, ready.Message)
	case h.Version != "" && !VersionMatches(h.Reported, h.Version):
		return fmt.Errorf("node %s reports version %s, not %s", h.Node, h.Reported, h.Version)
	}
	return checkBootID(node)
}

func (h *Heartbeat) leaseRenewal(ctx context.Context) (time.Time, error) {
	lease, err := h.Client.API.Leases(corev1.NamespaceNodeLease).Get(ctx, h.Node, metav1.GetOptions{})
	switch {
	// A cluster from before leases forbids them to a kubelet.
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err), err == nil && lease.Spec.RenewTime == nil:
		return time.Time{}, nil
	case err != nil:
		return time.Time{}, err
	}
	return lease.Spec.RenewTime.Time, nil
}

func (h *Heartbeat) observe(now pulse) {
	last := h.last
	h.last = &now
	if last == nil {
		return
	}
	// A lease that could not be read before may be as old as ever.
	if !now.lease.IsZero() && !last.lease.IsZero() && !now.lease.Equal(last.lease) {
		h.renewals++
	}
	posted := !now.status.IsZero() && !now.status.Equal(last.status)
	// A new process renews at once, before it has posted anything. Its second
	// renewal comes after a whole period in which to do so.
	vouched := h.renewals >= 2 || h.renewals >= 1 && h.Uptime >= settledUptime
	h.Heard = h.Heard || posted || vouched
}

// checkBootID keeps the heartbeats of another host from passing as ours.
func checkBootID(node *corev1.Node) error {
	ours, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return fmt.Errorf("cannot tell whether node %s is this host: %w", node.Name, err)
	}
	if node.Status.NodeInfo.BootID != strings.TrimSpace(string(ours)) {
		return fmt.Errorf("node %s reports another boot id, so it is not this host as it runs now", node.Name)
	}
	return nil
}
