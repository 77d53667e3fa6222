// Package datastore finds and reads Calico's datastore: etcd through its v2 or
// v3 API, or Kubernetes.
package datastore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"saltbridge/saltbridge/kube"
)

// DefaultPath is where calicoctl looks for its configuration.
const DefaultPath = "/etc/calico/calicoctl.cfg"

// The values of Config.Type.
const (
	EtcdV2     = "etcdv2"
	EtcdV3     = "etcdv3"
	Kubernetes = "kubernetes"
	// Etcd is either API: variables that name no type suit both generations.
	Etcd = "etcd"
)

var (
	// ErrNotConfigured says that nothing on this node names a datastore.
	ErrNotConfigured = errors.New("no datastore is configured")
	// ErrBadConfig says that the configuration cannot be understood.
	ErrBadConfig = errors.New("cannot use Calico's configuration")
)

// Config says how to reach the datastore. It holds secrets: never print it.
type Config struct {
	// Source is the file, or whatever else the settings came from.
	Source    string
	Type      string
	Endpoints []string

	settings map[string]string
	cluster  kube.Target
	// guessed says that nothing but the fallback kubeconfig led to the datastore.
	guessed bool
}

// Search says where to look for the configuration.
type Search struct {
	// Path is a file that must exist. When it is empty, DefaultPath is tried,
	// then the environment, then the kubeconfigs below.
	Path string
	// Cluster overrides the configuration's kubeconfig and context.
	Cluster kube.Target
	// FallbackKubeconfig is used when nothing else names a cluster.
	FallbackKubeconfig string
}

// Load finds the configuration.
func (s Search) Load() (*Config, error) {
	path := cmp.Or(s.Path, DefaultPath)
	text, err := os.ReadFile(path)
	config := &Config{Source: path}
	switch {
	case err == nil:
		config.settings, err = parseFile(text)
	case s.Path == "" && errors.Is(err, fs.ErrNotExist):
		config.Source, config.settings, err = "the environment", fromEnvironment(os.Getenv), nil
		config.guessed = len(config.settings) == 0 && s.Cluster.Kubeconfig == ""
		if config.guessed && !slices.ContainsFunc(filepath.SplitList(s.FallbackKubeconfig), exists) {
			return nil, fmt.Errorf("%w: there is no %s, no ETCD_ENDPOINTS or DATASTORE_TYPE, and no kubeconfig", ErrNotConfigured, path)
		}
	default:
		return nil, fmt.Errorf("cannot read Calico's configuration: %w", err)
	}
	if err == nil {
		err = config.resolve(s)
	}
	if err != nil {
		return nil, fmt.Errorf("%w from %s: %w", ErrBadConfig, config.Source, err)
	}
	return config, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func (c *Config) resolve(search Search) (err error) {
	if err := c.refuseMisplacedSecrets(); err != nil {
		return err
	}
	if c.Endpoints, err = c.parseEndpoints(); err != nil {
		return err
	}
	c.Type = strings.ToLower(c.settings["datastoreType"])
	switch {
	case c.Type == Kubernetes, c.Type == "" && len(c.Endpoints) == 0 && c.settings["etcdDiscoverySrv"] == "":
		c.Type = Kubernetes
		c.cluster.Context = cmp.Or(search.Cluster.Context, c.settings["k8sCurrentContext"])
		if c.cluster.Kubeconfig = search.Cluster.Kubeconfig; c.settings["kubeconfigInline"] != "" {
			return nil
		}
		c.cluster.Kubeconfig = cmp.Or(c.cluster.Kubeconfig, c.settings["kubeconfig"])
		if c.settings["k8sAPIEndpoint"] == "" {
			c.cluster.Kubeconfig = cmp.Or(c.cluster.Kubeconfig, search.FallbackKubeconfig)
		}
		return nil
	case c.Type != "" && c.Type != EtcdV2 && c.Type != EtcdV3:
		return errors.New("datastoreType must be etcdv2, etcdv3 or kubernetes")
	case len(c.Endpoints) == 0:
		return errors.New("etcdEndpoints is missing, and is the only way of finding etcd that is supported")
	}
	c.Type = cmp.Or(c.Type, Etcd)
	return nil
}

// refuseMisplacedSecrets checks the settings that later errors will quote.
func (c *Config) refuseMisplacedSecrets() error {
	for _, key := range slices.Sorted(maps.Keys(c.settings)) {
		value := c.settings[key]
		isPath := strings.HasSuffix(key, "File") || key == "kubeconfig"
		// A PEM block in base64 starts with the second.
		isContent := strings.Contains(value, "-----BEGIN") || strings.HasPrefix(value, "LS0tLS1CRUdJT") || strings.ContainsAny(value, "\n{")
		switch {
		case isPath && isContent:
			return fmt.Errorf("%s must be the path of a file, and not its content", key)
		case key == "k8sAPIEndpoint" && strings.ContainsAny(value, "@?"):
			return errors.New("k8sAPIEndpoint must be of the form https://HOST:PORT; give credentials in k8sAPIToken or a kubeconfig")
		}
	}
	return nil
}

// parseEndpoints never quotes what it refuses, which may hold a password.
func (c *Config) parseEndpoints() ([]string, error) {
	scheme := cmp.Or(c.settings["etcdScheme"], "http")
	if c.hasTLSSettings() {
		scheme = cmp.Or(c.settings["etcdScheme"], "https")
	}
	list := cmp.Or(c.settings["etcdEndpoints"], c.settings["etcdAuthority"])
	var endpoints []string
	for i, text := range strings.Fields(strings.ReplaceAll(list, ",", " ")) {
		if !strings.Contains(text, "://") {
			text = scheme + "://" + text
		}
		if strings.Contains(text, "@") {
			return nil, fmt.Errorf("etcd endpoint %d holds credentials; use etcdUsername and etcdPassword", i+1)
		}
		parsed, err := url.Parse(text)
		if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" || strings.Trim(parsed.Path, "/") != "" {
			return nil, fmt.Errorf("etcd endpoint %d is not of the form https://HOST:PORT", i+1)
		}
		if i > 0 && !strings.HasPrefix(endpoints[0], parsed.Scheme+":") {
			return nil, errors.New("the etcd endpoints mix http and https")
		}
		endpoints = append(endpoints, parsed.Scheme+"://"+parsed.Host)
	}
	return endpoints, nil
}

// Scrub removes the configuration's secrets from a program's output, even
// where the program wrapped its lines.
func (c *Config) Scrub(text string) string {
	for _, key := range []string{"etcdPassword", "k8sAPIToken"} {
		words := strings.Fields(strings.ToValidUTF8(c.settings[key], "\uFFFD"))
		for i, word := range words {
			words[i] = regexp.QuoteMeta(word)
		}
		if len(words) > 0 {
			text = regexp.MustCompile(strings.Join(words, `\s+`)).ReplaceAllLiteralString(text, "[hidden]")
		}
	}
	return text
}
