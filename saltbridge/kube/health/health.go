// Package health checks a cluster as a whole. One look makes the same few
// requests whatever the number of nodes.
package health

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"saltbridge/saltbridge/check"
	"saltbridge/saltbridge/etcd"
	"saltbridge/saltbridge/kube"
)

// Names lists the checks in the order of reports.
var Names = []string{"api", "etcd", "nodes", "control_plane", "workloads", "calico"}

// lookTimeout bounds one look, so that a server that hangs is asked again. It
// leaves etcd the time to find that it has no quorum.
const lookTimeout = 20 * time.Second

// Cluster says where the cluster is and what is expected of it.
type Cluster struct {
	// Client may be nil if only etcd is checked.
	Client *kube.Client
	// Etcd finds etcd anew for each look.
	Etcd func() (etcd.Target, error)
	// APIServers are URLs to probe besides those that the cluster knows.
	APIServers []string
	// Namespaces are those whose workloads count; "*" stands for all.
	Namespaces []string
	// Tolerate names nodes, members of etcd and workloads that are known to be down.
	Tolerate []string
}

// look is one round of checks, which share what they list.
type look struct {
	Cluster
	nodes       shared[corev1.Node]
	controlPods shared[corev1.Pod]
}

// Checks returns the named checks for one look. One that does not apply to the
// cluster is skipped, unless they are required.
func (c Cluster) Checks(names []string, required bool) []check.Check {
	l := &look{Cluster: c}
	looks := map[string]func(context.Context) check.Finding{
		"api": l.checkAPI, "etcd": l.checkEtcd, "nodes": l.checkNodes,
		"control_plane": l.checkControlPlane, "workloads": l.checkWorkloads, "calico": l.checkCalico,
	}
	var checks []check.Check
	for _, name := range Names {
		if slices.Contains(names, name) {
			checks = append(checks, check.Check{Name: name, Required: required, Timeout: lookTimeout, Look: looks[name]})
		}
	}
	return checks
}

// shared is a list that is read for the first check that needs it.
type shared[T any] struct {
	once  sync.Once
	items []T
	err   error
}

func (s *shared[T]) get(read func() ([]T, error)) ([]T, error) {
	s.once.Do(func() { s.items, s.err = read() })
	return s.items, s.err
}

func (l *look) listNodes(ctx context.Context) ([]corev1.Node, error) {
	return l.nodes.get(func() ([]corev1.Node, error) {
		list, err := l.Client.API.Nodes().List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		return list.Items, nil
	})
}

// listControlPods returns the mirror pods of a control plane that is labelled as kubeadm does.
func (l *look) listControlPods(ctx context.Context) ([]corev1.Pod, error) {
	return l.controlPods.get(func() ([]corev1.Pod, error) {
		list, err := l.Client.API.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "tier=control-plane"})
		if err != nil {
			return nil, err
		}
		return list.Items, nil
	})
}

func (l *look) checkEtcd(ctx context.Context) check.Finding {
	target, err := l.Etcd()
	if errors.Is(err, etcd.ErrNotConfigured) {
		return check.Skip("%v", err)
	}
	if err != nil {
		finding := check.Fail("%v", err)
		finding.Final = true
		return finding
	}
	cluster, err := target.Inspect(ctx)
	if err != nil {
		return check.Fail("%v", err)
	}
	finding := cluster.Health(l.Tolerate)
	finding.Warning = strings.Join(cluster.Warnings(), " ")
	return finding
}

// Tally is what a check found among its objects.
type Tally struct {
	Total int `json:"total"`
	// Faults and Tolerated map an object's name to what is wrong with it.
	Faults    map[string]string `json:"faults"`
	Tolerated map[string]string `json:"tolerated"`
}

func newTally() *Tally { return &Tally{Faults: map[string]string{}, Tolerated: map[string]string{}} }

// add counts an object, whose fault is empty if it is well.
func (t *Tally) add(name, fault string, tolerated bool) {
	t.Total++
	if fault != "" && tolerated {
		t.Tolerated[name] = fault
	} else if fault != "" {
		t.Faults[name] = fault
	}
}

// finding words the tally; well is as in "nodes are Ready".
func (t *Tally) finding(well string) check.Finding {
	summary := fmt.Sprintf("%d of %d %s", t.Total-len(t.Faults)-len(t.Tolerated), t.Total, well)
	switch {
	case len(t.Faults) > 0:
		return check.Fail("%s; %s", summary, describe(t.Faults)).WithFacts(t)
	case len(t.Tolerated) > 0:
		return check.Pass("%s; tolerated: %s", summary, describe(t.Tolerated)).WithFacts(t)
	}
	return check.Pass("%s", summary).WithFacts(t)
}

// maxNamed bounds the objects in a line; the facts have them all.
const maxNamed = 10

func describe(faults map[string]string) string {
	var parts []string
	for name, fault := range faults {
		parts = append(parts, name+" "+fault)
	}
	slices.Sort(parts)
	if len(parts) > maxNamed {
		parts = append(parts[:maxNamed], fmt.Sprintf("and %d more", len(parts)-maxNamed))
	}
	return strings.Join(parts, "; ")
}

func (c Cluster) tolerates(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return slices.Contains(c.Tolerate, name) })
}

func cannotList(ctx context.Context, what string, err error) check.Finding {
	if ctx.Err() != nil {
		return check.Fail("cannot list the %s: the API server did not answer in time", what)
	}
	return check.Fail("cannot list the %s: %v", what, err)
}
