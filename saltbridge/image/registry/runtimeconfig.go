package registry

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/image/keychain"
	"saltbridge/saltbridge/scalar"

	"github.com/pelletier/go-toml/v2"
)

// runtimeConfigs is what containerd's config.toml and Docker's daemon.json say
// about mirrors.
type runtimeConfigs struct {
	// certDirs are those that containerd is pointed to.
	certDirs []string
	// containerdMirrors is keyed by a registry, or by "*" for all the others.
	containerdMirrors map[string][]string
	// dockerMirrors are for Docker Hub.
	dockerMirrors []string
}

// criPlugins are the names of CRI's image settings in each version of config.toml.
var criPlugins = []string{"cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images"}

// readRuntimeConfigs looks beside each folder of certificates. A file that is
// missing or malformed is passed over, since no runtime pulls by it either.
func (s *Settings) readRuntimeConfigs() runtimeConfigs {
	configs := runtimeConfigs{containerdMirrors: map[string][]string{}}
	for _, dir := range s.CertDirs {
		var docker struct {
			Mirrors []string `json:"registry-mirrors"`
		}
		text, err := os.ReadFile(filepath.Join(dir, "../daemon.json"))
		if err == nil && json.Unmarshal([]byte(scalar.Text(text)), &docker) == nil {
			configs.dockerMirrors = append(configs.dockerMirrors, docker.Mirrors...)
		}
		if text, err := os.ReadFile(filepath.Join(dir, "../config.toml")); err == nil {
			configs.addContainerd(text)
		}
	}
	configs.certDirs = slices.DeleteFunc(configs.certDirs, func(dir string) bool { return slices.Contains(s.CertDirs, dir) })
	return configs
}

func (c *runtimeConfigs) addContainerd(text []byte) {
	var file struct {
		Plugins map[string]struct {
			Registry struct {
				ConfigPath string `toml:"config_path"`
				Mirrors    map[string]struct{ Endpoint []string }
			}
		}
	}
	if toml.Unmarshal(text, &file) != nil {
		return
	}
	for _, plugin := range criPlugins {
		registry := file.Plugins[plugin].Registry
		c.certDirs = append(c.certDirs, filepath.SplitList(registry.ConfigPath)...)
		for host, mirror := range registry.Mirrors {
			c.containerdMirrors[keychain.HostOf(host)] = append(c.containerdMirrors[keychain.HostOf(host)], mirror.Endpoint...)
		}
	}
}

func (c *runtimeConfigs) mirrorsOf(host string) (mirrors []endpoint) {
	listed, found := c.containerdMirrors[keychain.HostOf(host)]
	if !found {
		listed = c.containerdMirrors["*"]
	}
	for _, address := range listed {
		// containerd takes a path for the API's root.
		if root, err := scalar.ServerIgnoringLogin(address); err == nil {
			if root.Path == "" {
				root.Path = "/v2"
			}
			mirrors = append(mirrors, endpoint{root: *root, capabilities: canPull | canResolve})
		}
	}
	if keychain.HostOf(host) != keychain.Hub {
		return mirrors
	}
	for _, address := range c.dockerMirrors {
		if root, err := scalar.ServerIgnoringLogin(address); err == nil {
			root.Path += "/v2"
			mirrors = append(mirrors, endpoint{root: *root, capabilities: canPull | canResolve})
		}
	}
	return mirrors
}
