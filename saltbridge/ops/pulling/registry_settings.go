package pulling

import (
	"cmp"
	"math"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"saltbridge/saltbridge/config"
	"saltbridge/saltbridge/image/keychain"
	"saltbridge/saltbridge/image/registry"
)

func registrySource(c *config.Config) *registry.Source {
	settings := registrySettings(&c.Registries)
	settings.Manifests.Dir = filepath.Join(c.StateDir, "manifests")
	return &registry.Source{Settings: settings}
}

func registrySettings(c *config.Registries) registry.Settings {
	proxy := httpproxy.FromEnvironment()
	if c.Proxy != "" {
		proxy.HTTPProxy, proxy.HTTPSProxy = string(c.Proxy), string(c.Proxy)
	}
	proxy.NoProxy = cmp.Or(strings.Join(c.NoProxy, ","), proxy.NoProxy)
	settings := registry.Settings{
		Hosts:        map[string]registry.Host{},
		CertDirs:     c.CertDirs,
		Proxy:        registry.ProxyFunc(*proxy),
		Retries:      c.Retries,
		FirstPause:   250 * time.Millisecond,
		StallTimeout: cmp.Or(c.StallTimeout, math.MaxInt64),
	}
	dockerDir := cmp.Or(c.DockerConfig, os.Getenv("DOCKER_CONFIG"), filepath.Join(homeDir(), ".docker"))
	settings.DockerConfig = filepath.Join(dockerDir, "config.json")
	settings.Kubelet = &keychain.Kubelet{
		Root:  "/",
		Paths: keychain.KubeletPaths{Dir: c.KubeletDir, ProviderConfig: c.ProviderConfig, ProviderBinDir: c.ProviderBinDir},
	}
	if c.CertDirs == nil {
		settings.CertDirs = []string{
			"/etc/containerd/certs.d", "/etc/docker/certs.d",
			"/var/lib/rancher/k3s/agent/etc/containerd/certs.d", "/var/lib/rancher/rke2/agent/etc/containerd/certs.d",
		}
	}
	for address, host := range c.RegistryHosts {
		tls := registry.TLS{CAFiles: host.CAFiles, SkipVerify: host.SkipVerify}
		if host.CertFile != "" {
			tls.KeyPairs = []registry.KeyPair{{Cert: host.CertFile, Key: cmp.Or(host.KeyFile, host.CertFile)}}
		}
		settings.Hosts[keychain.HostOf(address)] = registry.Host{Mirrors: host.Mirrors, PlainHTTP: host.PlainHTTP, TLS: tls}
	}
	return settings
}

// homeDir does without HOME, which systemd does not set for a system service.
func homeDir() string {
	if home := os.Getenv("HOME"); home != "" {
		return home
	}
	if current, err := user.Current(); err == nil {
		return current.HomeDir
	}
	return "/"
}
