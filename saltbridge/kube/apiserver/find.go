// Package apiserver finds every API server of a cluster, and asks each for itself.
package apiserver

import (
	"context"
	"net"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"saltbridge/saltbridge/kube"
)

// advertisedAt is where kubeadm notes an API server's address on its pod.
const advertisedAt = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"

// Server is one API server. Node is empty if it is not known.
type Server struct {
	URL  string `json:"url"`
	Node string `json:"node"`
}

func (s Server) String() string {
	if s.Node == "" {
		return s.URL
	}
	return s.Node + " (" + s.URL + ")"
}

// Find is Locate for a caller that has not listed the pods. A kubelet's
// credentials, which may not list them, find the servers that are in service.
func Find(ctx context.Context, c *kube.Client, more []string) ([]Server, error) {
	pods, err := c.API.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "tier=control-plane"})
	if apierrors.IsForbidden(err) {
		return Locate(ctx, c, nil, more)
	} else if err != nil {
		return nil, err
	}
	return Locate(ctx, c, pods.Items, more)
}

// Locate looks at the control plane's pods as well as the service, since a
// server that stops takes itself out of the service. It adds the URLs in more.
func Locate(ctx context.Context, c *kube.Client, pods []corev1.Pod, more []string) ([]Server, error) {
	var servers []Server
	add := func(url, node string) {
		if !slices.ContainsFunc(servers, func(known Server) bool { return known.URL == url }) {
			servers = append(servers, Server{URL: url, Node: node})
		}
	}
	for _, pod := range pods {
		if address := pod.Annotations[advertisedAt]; address != "" {
			add("https://"+address, pod.Spec.NodeName)
		}
	}
	serving, err := inService(ctx, c)
	if err != nil {
		return nil, err
	}
	for _, url := range slices.Concat(serving, more) {
		add(url, "")
	}
	if len(servers) == 0 {
		add(c.Server(), "")
	}
	return servers, nil
}

func inService(ctx context.Context, c *kube.Client) (urls []string, err error) {
	service := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=kubernetes"}
	list, err := c.API.EndpointSlices(metav1.NamespaceDefault).List(ctx, service)
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return inEndpoints(ctx, c)
	} else if err != nil {
		return nil, err
	}
	for _, slice := range list.Items {
		for _, endpoint := range slice.Endpoints {
			if len(endpoint.Addresses) > 0 && len(slice.Ports) > 0 && slice.Ports[0].Port != nil {
				urls = append(urls, urlOf(endpoint.Addresses[0], *slice.Ports[0].Port))
			}
		}
	}
	return urls, nil
}

// inEndpoints reads the older kind, which is all that a kubelet may read, and that servers before 1.21 have.
func inEndpoints(ctx context.Context, c *kube.Client) (urls []string, err error) {
	endpoints, err := c.API.Endpoints(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, subset := range endpoints.Subsets {
		for _, address := range subset.Addresses {
			if len(subset.Ports) > 0 {
				urls = append(urls, urlOf(address.IP, subset.Ports[0].Port))
			}
		}
	}
	return urls, nil
}

func urlOf(host string, port int32) string {
	return "https://" + net.JoinHostPort(host, strconv.Itoa(int(port)))
}
