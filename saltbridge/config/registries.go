package config

import (
	"errors"
	"fmt"
	"time"

	"saltbridge/saltbridge/scalar"
)

// Registries holds the keys that say how registries are reached.
type Registries struct {
	Runtime string `arg:"runtime" default:"auto" enum:"auto|docker|containerd" help:"The runtime for calls that name none. With auto: containerd if it runs pods, else Docker if it answers, else containerd. For pull, the kubelet's comes first."`

	RegistryHosts map[string]RegistryHost `arg:"registries" help:"Settings for registries and mirrors, by HOST[:PORT]."`
	CertDirs      []string                `arg:"registry_cert_dirs,path" help:"Folders that hold certificates and hosts.toml for each registry. The mirrors in a config.toml or daemon.json beside one count too. When unset: the certs.d of containerd, Docker, k3s and RKE2."`
	DockerConfig  string                  `arg:"docker_config,path" help:"The folder with Docker's config.json, for logins. When unset: DOCKER_CONFIG, then ~/.docker."`
	Proxy         ProxyURL                `arg:"registry_proxy" help:"The proxy for registries, as a URL. When unset: HTTPS_PROXY and HTTP_PROXY."`
	NoProxy       []string                `arg:"registry_no_proxy" help:"Hosts, domains and networks that are reached without the proxy. When unset: NO_PROXY."`
	Retries       int                     `arg:"registry_retries" default:"5" help:"How often a request is repeated after a 429, a 5xx, or a download that broke without progress."`
	StallTimeout  time.Duration           `arg:"registry_stall_timeout" default:"30s" help:"How long a registry may stay silent before the request is repeated; 0 sets no limit."`

	KubeletDir     string `arg:"kubelet_dir,path" help:"The folder with the kubelet's config.json, for logins. When unset: the kubelet's --root-dir, then /var/lib/kubelet."`
	ProviderConfig string `arg:"credential_provider_config,path" help:"The file or folder that lists the kubelet's credential providers. When unset: the kubelet's --image-credential-provider-config."`
	ProviderBinDir string `arg:"credential_provider_bin_dir,path" help:"The folder with those providers' programs. When unset: the kubelet's --image-credential-provider-bin-dir."`
}

// RegistryHost holds the settings of one registry or mirror.
type RegistryHost struct {
	Mirrors    []string `arg:"mirrors" help:"Addresses to try first, in order. A path in one goes before the repository's name."`
	PlainHTTP  bool     `arg:"plain_http" help:"Allow HTTP if the host does not speak TLS. On loopback it is always allowed."`
	CAFiles    []string `arg:"ca_file,path" help:"CA certificates to trust besides the system's."`
	CertFile   string   `arg:"cert_file,path" help:"A client certificate."`
	KeyFile    string   `arg:"key_file,path" help:"The client certificate's key, unless cert_file holds it."`
	SkipVerify bool     `arg:"skip_verify" help:"Accept any server certificate."`
}

// Validate checks what the tags cannot say.
func (h *RegistryHost) Validate() error {
	if h.KeyFile != "" && h.CertFile == "" {
		return errors.New("key_file needs cert_file")
	}
	for i, mirror := range h.Mirrors {
		if _, err := scalar.Server(mirror); err != nil {
			return fmt.Errorf("mirrors: item %d: %w", i+1, err)
		}
	}
	return nil
}

// ProxyURL is a proxy's address, which may hold a login.
type ProxyURL string

// ArgType implements op.Custom.
func (*ProxyURL) ArgType() string { return "text" }

// DecodeArg implements op.Custom. Its error never quotes the value.
func (p *ProxyURL) DecodeArg(value any) error {
	text, _ := value.(string)
	text, err := scalar.Proxy(text)
	if err != nil {
		return err
	}
	*p = ProxyURL(text)
	return nil
}
