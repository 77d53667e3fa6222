package controlplane

import (
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"saltbridge/saltbridge/etcd"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

// advertisedAt is where kubeadm notes a member's client URLs on its pod.
const advertisedAt = "kubeadm.kubernetes.io/etcd.advertise-client-urls"

// EtcdArgs is embedded by operations that talk to etcd.
type EtcdArgs struct {
	kubeapi.KubeArgs
	Endpoints   []string `arg:"endpoints" help:"Client URLs of etcd; one that answers is enough. When unset: those in this node's static pods, and then those that the kubeconfig's cluster knows."`
	CAFile      string   `arg:"ca_file,path" help:"The CA certificate of etcd. When this and cert_file are unset: those that this node's static pods name."`
	CertFile    string   `arg:"cert_file,path" help:"A client certificate for etcd."`
	KeyFile     string   `arg:"key_file,path" help:"Its key, unless cert_file holds it."`
	ManifestDir string   `arg:"manifest_dir,path" default:"/etc/kubernetes/manifests" help:"The folder of this node's static pods."`
}

// given is the target as far as the call names it.
func (a *EtcdArgs) given(cluster kubeapi.Cluster, call *op.Call) etcd.Target {
	target := etcd.Target{Endpoints: a.Endpoints, CAFile: a.CAFile, CertFile: a.CertFile, KeyFile: a.KeyFile}
	if len(a.Endpoints) == 0 {
		target.MoreEndpoints = func(ctx context.Context) ([]string, error) { return a.advertised(ctx, cluster, call) }
	}
	return target
}

// finder returns what finds etcd, anew for each look.
func (a *EtcdArgs) finder(cluster kubeapi.Cluster, call *op.Call) etcdFinder {
	return func() (etcd.Target, error) { return a.given(cluster, call).Discover(a.ManifestDir) }
}

type etcdFinder func() (etcd.Target, error)

// advertised asks Kubernetes for the members. The manifests of kubeadm's first
// control node name none but its own.
func (a *EtcdArgs) advertised(ctx context.Context, cluster kubeapi.Cluster, call *op.Call) (endpoints []string, err error) {
	client, err := cluster.Client(call, a.KubeArgs)
	if err != nil {
		return nil, err
	}
	// An API server that has lost its member can still answer from its cache.
	cached := metav1.ListOptions{LabelSelector: "tier=control-plane,component=etcd", ResourceVersion: "0"}
	pods, err := client.API.Pods(metav1.NamespaceSystem).List(ctx, cached)
	if err != nil {
		return nil, err
	}
	for _, pod := range pods.Items {
		for endpoint := range strings.SplitSeq(pod.Annotations[advertisedAt], ",") {
			// Only TLS shows that a member is of this node's cluster.
			if strings.HasPrefix(endpoint, "https://") {
				endpoints = append(endpoints, endpoint)
			}
		}
	}
	return endpoints, nil
}
