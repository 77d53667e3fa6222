package keychain

import "strings"

// Hub is the name under which Docker Hub's settings and logins are kept.
const Hub = "docker.io"

// HostOf reduces a registry's address, as people and Docker write it, to
// HOST[:PORT]. All names of Docker Hub become "docker.io".
func HostOf(address string) string {
	address = strings.ToLower(strings.TrimSpace(address))
	if _, rest, found := strings.Cut(address, "://"); found {
		address = rest
	}
	host, _, _ := strings.Cut(address, "/")
	host = host[strings.LastIndexByte(host, '@')+1:]
	switch host = strings.TrimSuffix(host, ":443"); host {
	case "hub", "index.docker.io", "registry-1.docker.io", "registry.hub.docker.com":
		return Hub
	}
	return host
}
