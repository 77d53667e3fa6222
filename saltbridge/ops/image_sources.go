package ops

import (
	"cmp"
	"math"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpproxy"

	"saltbridge/saltbridge/config"
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/registry"
	"saltbridge/saltbridge/image/runtimes"
)

// RuntimeArgs is embedded by operations that work in Docker or containerd.
type RuntimeArgs struct {
	Runtime string `arg:"runtime" default:"auto" enum:"auto|docker|containerd" help:"The container runtime. With auto: the daemon's setting, else containerd if it runs pods, else Docker if it answers, else containerd."`
}

type lazyRuntimes struct {
	once sync.Once
	set  *runtimes.Set
}

// runtimes returns this host's Docker and containerd, without contacting them.
func (h *Host) runtimes() *runtimes.Set {
	h.runtimeSet.once.Do(func() {
		h.runtimeSet.set = runtimes.New(runtimes.Options{
			DockerHost:          h.Config.DockerHost,
			ContainerdAddress:   h.Config.ContainerdAddress,
			ContainerdNamespace: h.Config.ContainerdNamespace,
			Default:             image.Via(h.Config.Runtime),
			InstanceID:          h.InstanceID,
			TempDir:             h.Config.StateDir,
			Registry:            &registry.Source{Settings: registrySettings(&h.Config.Registries)},
		})
	})
	return h.runtimeSet.set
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
		DockerConfig: filepath.Join(cmp.Or(c.DockerConfig, os.Getenv("DOCKER_CONFIG"), filepath.Join(homeDir(), ".docker")), "config.json"),
		Proxy:        proxy.ProxyFunc(),
		Retries:      c.Retries,
		FirstPause:   250 * time.Millisecond,
		StallTimeout: cmp.Or(c.StallTimeout, math.MaxInt64),
	}
	if c.CertDirs == nil {
		settings.CertDirs = []string{"/etc/containerd/certs.d", "/etc/docker/certs.d"}
	}
	for address, host := range c.RegistryHosts {
		tls := registry.TLS{CAFiles: host.CAFiles, SkipVerify: host.SkipVerify}
		if host.CertFile != "" {
			tls.KeyPairs = []registry.KeyPair{{Cert: host.CertFile, Key: cmp.Or(host.KeyFile, host.CertFile)}}
		}
		settings.Hosts[registry.HostOf(address)] = registry.Host{Mirrors: host.Mirrors, PlainHTTP: host.PlainHTTP, TLS: tls}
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
