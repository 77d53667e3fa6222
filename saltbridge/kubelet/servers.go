package kubelet

import (
	"context"
	"net"
	"net/url"
	"slices"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/apiserver"
)

// ReachableServers asks every API server that this kubelet may talk to for its version.
// That is all of them, unless its kubeconfig names the one on its own host, as kubeadm's control nodes do.
func (c Command) ReachableServers(ctx context.Context, client *kube.Client) ([]apiserver.Status, error) {
	servers, err := apiserver.Find(ctx, client, nil)
	if err != nil {
		return nil, err
	}
	if path := c.Flag("--kubeconfig"); path != "" {
		if own, err := kube.Connect(kube.Target{Kubeconfig: path}); err == nil && isOnThisHost(own.Server()) {
			if at := slices.IndexFunc(servers, func(s apiserver.Server) bool { return s.URL == own.Server() }); at >= 0 {
				servers = servers[at : at+1]
			}
		}
	}
	return apiserver.Versions(ctx, client, servers), nil
}

func isOnThisHost(server string) bool {
	parsed, err := url.Parse(server)
	if err != nil {
		return false
	}
	addresses, _ := net.InterfaceAddrs() // Without them, every server counts.
	return slices.ContainsFunc(addresses, func(address net.Addr) bool {
		network, ok := address.(*net.IPNet)
		return ok && network.IP.Equal(net.ParseIP(parsed.Hostname()))
	})
}
