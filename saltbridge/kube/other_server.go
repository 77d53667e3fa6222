package kube

import "k8s.io/client-go/rest"

// ConfigFor returns the client's login for another API server of its cluster.
// serverName, if set, is the name that the server's certificate must have.
func (c *Client) ConfigFor(url, serverName string) *rest.Config {
	config := rest.CopyConfig(c.prepared)
	config.Host = url
	if serverName != "" {
		config.ServerName = serverName
	}
	return config
}
