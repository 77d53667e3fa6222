package kubelet

import (
	"cmp"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"k8s.io/client-go/tools/clientcmd"

	"saltbridge/saltbridge/scalar"
)

// rotatedCertificate matches the files in which a kubelet keeps the
// certificates that it renews, and loads, by itself.
var rotatedCertificate = regexp.MustCompile(`^kubelet-(client|server)-(current|[\d-]+)\.pem$`)

// HealthURL finds the health endpoint as the kubelet does: by its flags, its
// drop-in files, then its configuration file. It is empty if that is turned off.
func (c Command) HealthURL() (string, error) {
	config, err := c.config()
	if err != nil {
		return "", fmt.Errorf("cannot find the kubelet's health endpoint in %w; give it as health_url", err)
	}
	port := cmp.Or(c.Flag("--healthz-port"), config.text("healthzPort"), "10248")
	address := cmp.Or(c.Flag("--healthz-bind-address"), config.text("healthzBindAddress"))
	if port == "0" {
		return "", nil
	}
	if address == "" || net.ParseIP(address).IsUnspecified() {
		address = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(address, port) + "/healthz", nil
}

// Credentials lists the files that hold who the kubelet is and whom it trusts:
// its kubeconfig, the authority, certificate and key which that names, and
// those with which it serves. Missing files, and those that it rotates, are left out.
func (c Command) Credentials() []string {
	kubeconfig := c.Flag("--kubeconfig")
	files := append(filesNamedIn(kubeconfig), kubeconfig)
	config, _ := c.config() // HealthURL reports it.
	for flag, keys := range map[string][]string{
		"--client-ca-file":       {"authentication", "x509", "clientCAFile"},
		"--tls-cert-file":        {"tlsCertFile"},
		"--tls-private-key-file": {"tlsPrivateKeyFile"},
	} {
		configured := config.text(keys...)
		if configured != "" && !filepath.IsAbs(configured) {
			configured = filepath.Join(filepath.Dir(c.Flag("--config")), configured)
		}
		files = append(files, cmp.Or(c.Flag(flag), configured))
	}
	files = slices.DeleteFunc(files, func(path string) bool {
		target, err := filepath.EvalSymlinks(path)
		return !filepath.IsAbs(path) || err != nil || rotatedCertificate.MatchString(filepath.Base(target))
	})
	return slices.Compact(slices.Sorted(slices.Values(files)))
}

// MayBootstrap reports whether the kubelet may write its own kubeconfig as it starts.
func (c Command) MayBootstrap() bool { return c.Flag("--bootstrap-kubeconfig") != "" }

// filesNamedIn leaves it to the client to complain of a kubeconfig that cannot be read.
func filesNamedIn(kubeconfig string) (files []string) {
	config, err := clientcmd.LoadFromFile(kubeconfig)
	if err != nil || clientcmd.ResolveLocalPaths(config) != nil {
		return nil
	}
	current := config.Contexts[config.CurrentContext]
	if current == nil {
		return nil
	}
	if cluster := config.Clusters[current.Cluster]; cluster != nil {
		files = append(files, cluster.CertificateAuthority)
	}
	if user := config.AuthInfos[current.AuthInfo]; user != nil {
		files = append(files, user.ClientCertificate, user.ClientKey)
	}
	return files
}

// kubeletConfig holds a kubelet's configuration files. A later one wins.
type kubeletConfig []any

func (k kubeletConfig) text(keys ...string) string {
	for _, value := range slices.Backward(k) {
		for _, key := range keys {
			settings, _ := value.(map[string]any)
			value = settings[key]
		}
		if text, isSet := value.(string); isSet {
			return text
		}
	}
	return ""
}

func (c Command) config() (config kubeletConfig, err error) {
	for _, path := range c.configFiles() {
		settings, err := readSettings(path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		config = append(config, settings)
	}
	return config, nil
}

// readSettings quotes nothing in an error, since staticPodURLHeader may hold a token.
func readSettings(path string) (any, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	document, err := scalar.ParseYAML(string(text))
	if err != nil {
		return nil, err
	}
	return document.TextValue()
}

func (c Command) configFiles() []string {
	files := []string{c.Flag("--config")}
	// Without the flag, or the folder, there are no drop-in files.
	_ = filepath.WalkDir(c.Flag("--config-dir"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && filepath.Ext(path) == ".conf" {
			files = append(files, path)
		}
		return err
	})
	return slices.DeleteFunc(files, func(path string) bool { return path == "" })
}
