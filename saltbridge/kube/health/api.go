package health

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"saltbridge/saltbridge/check"
	"saltbridge/saltbridge/kube/typed"
)

const (
	// advertisedAt is where kubeadm notes an API server's address on its pod.
	advertisedAt = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"
	probeTimeout = 5 * time.Second
)

// apiServer is one to probe; node is empty if it is not known.
type apiServer struct{ url, node string }

func (l *look) checkAPI(ctx context.Context) check.Finding {
	servers, err := l.findAPIServers(ctx)
	if err != nil {
		return cannotList(ctx, "API servers through "+l.Client.Server(), err)
	}
	faults := make([]string, len(servers))
	var probing sync.WaitGroup
	for i, server := range servers {
		probing.Go(func() { faults[i] = l.probe(ctx, server.url) })
	}
	probing.Wait()
	tally := newTally()
	for i, server := range servers {
		name := server.url
		if server.node != "" {
			name = fmt.Sprintf("%s (%s)", server.node, server.url)
		}
		tally.add(name, faults[i], l.tolerates(server.node, server.url))
	}
	return tally.finding("API servers are ready")
}

// findAPIServers looks at the pods as well as the service, since a server that
// stops takes itself out of the service.
func (l *look) findAPIServers(ctx context.Context) ([]apiServer, error) {
	pods, err := l.listControlPods(ctx)
	if err != nil {
		return nil, err
	}
	var servers []apiServer
	add := func(url, node string) {
		if !slices.ContainsFunc(servers, func(known apiServer) bool { return known.url == url }) {
			servers = append(servers, apiServer{url: url, node: node})
		}
	}
	for _, pod := range pods {
		if address := pod.Annotations[advertisedAt]; address != "" {
			add("https://"+address, pod.Spec.NodeName)
		}
	}
	service := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=kubernetes"}
	endpoints, err := l.Client.API.EndpointSlices(metav1.NamespaceDefault).List(ctx, service)
	if err != nil {
		return nil, err
	}
	for _, slice := range endpoints.Items {
		for _, endpoint := range slice.Endpoints {
			if len(endpoint.Addresses) > 0 && len(slice.Ports) > 0 && slice.Ports[0].Port != nil {
				add("https://"+net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*slice.Ports[0].Port))), "")
			}
		}
	}
	for _, url := range l.APIServers {
		add(url, "")
	}
	if len(servers) == 0 {
		add(l.Client.Server(), "")
	}
	return servers, nil
}

var failedStep = regexp.MustCompile(`\[-\](\S+)`)

// probe returns the server's fault, or "". The login goes only to a server that
// the kubeconfig's authority vouches for.
func (l *look) probe(ctx context.Context, url string) string {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	body, err := l.askReady(ctx, url, "")
	// A certificate need not have the server's address, but has the name that pods use.
	if _, wrongName := errors.AsType[x509.HostnameError](err); wrongName {
		body, err = l.askReady(ctx, url, "kubernetes.default.svc")
	}
	var steps []string
	for _, match := range failedStep.FindAllSubmatch(body, -1) {
		steps = append(steps, string(match[1]))
	}
	switch {
	case err == nil:
		return ""
	case len(steps) > 0:
		return "is not ready: " + strings.Join(steps, ", ")
	case ctx.Err() != nil:
		return "did not answer in time"
	}
	return fmt.Sprintf("does not answer: %v", cmp.Or(errors.Unwrap(err), err))
}

func (l *look) askReady(ctx context.Context, url, serverName string) ([]byte, error) {
	config := l.Client.ConfigFor(url, serverName)
	http, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	defer utilnet.CloseIdleConnectionsFor(http.Transport)
	client, err := typed.NewOver(config, http)
	if err != nil {
		return nil, err
	}
	return client.REST().Get().AbsPath("/readyz").MaxRetries(0).DoRaw(ctx)
}
