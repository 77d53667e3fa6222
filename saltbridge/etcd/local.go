package etcd

import (
	"context"
	"net"
	"net/url"
	"slices"
	"strings"
)

// OnThisHost names the member whose peer address is this host's, or is empty.
// That finds one which does not run as a static pod.
func (c *Cluster) OnThisHost(ctx context.Context) string {
	for _, member := range c.Members {
		for _, peer := range member.peerURLs {
			host := hostOf(peer)
			// A lone member may keep the default peer address, wherever it runs.
			if host == "localhost" || net.ParseIP(host).IsLoopback() {
				host = hostOf(member.Endpoint)
			}
			if isThisHost(ctx, host) {
				return member.Name
			}
		}
	}
	return ""
}

func hostOf(text string) string {
	address, err := url.Parse(text)
	if err != nil {
		return ""
	}
	return address.Hostname()
}

// ListensOnThisHost reports whether one of the endpoints is here, and takes connections.
func (t Target) ListensOnThisHost(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	return slices.ContainsFunc(splitURLs(strings.Join(t.Endpoints, ",")), func(endpoint string) bool {
		address, err := t.parseEndpoint(endpoint)
		if err != nil || !isThisHost(ctx, address.Hostname()) {
			return false
		}
		connection, err := (&net.Dialer{}).DialContext(ctx, "tcp", address.Host)
		return err == nil && connection.Close() == nil
	})
}

func isThisHost(ctx context.Context, host string) bool {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	named, _ := net.DefaultResolver.LookupIP(ctx, "ip", host)
	own, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(named, func(ip net.IP) bool {
		// Debian resolves a host's own name to 127.0.1.1, which no interface lists.
		return ip.IsLoopback() || slices.ContainsFunc(own, func(address net.Addr) bool {
			network, isIP := address.(*net.IPNet)
			return isIP && network.IP.Equal(ip)
		})
	})
}
