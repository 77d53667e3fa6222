package registry

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// endpoint is one server that may hold a repository: a mirror, or the registry.
type endpoint struct {
	// root is the API's root, usually https://HOST/v2.
	root url.URL
	// prefix goes before the repository's name, for a mirror that keeps
	// another registry's images in a project of its own.
	prefix string
	// resolves is false for a mirror that is not trusted to say what a tag means.
	resolves bool
	header   http.Header
	// plainHTTP lets an https root fall back to HTTP.
	plainHTTP bool
	tls       TLS
}

// endpoints lists the servers for a registry, in the order to try them: the
// configured mirrors, those of hosts.toml, and the registry itself.
func (s *Settings) endpoints(host string) ([]endpoint, error) {
	var endpoints []endpoint
	for _, mirror := range s.Hosts[HostOf(host)].Mirrors {
		root, err := ParseAddress(mirror)
		if err != nil {
			return nil, err
		}
		prefix := strings.TrimPrefix(root.Path+"/", "/v2/")
		root.Path = "/v2"
		endpoints = append(endpoints, endpoint{root: *root, prefix: strings.Trim(prefix, "/"), resolves: true})
	}
	listed, err := s.listedEndpoints(host)
	if err != nil {
		return nil, err
	}
	endpoints = append(endpoints, listed...)
	for i := range endpoints {
		if err := s.secure(&endpoints[i]); err != nil {
			return nil, err
		}
	}
	return endpoints, nil
}

// listedEndpoints reads the first hosts.toml that applies to host.
func (s *Settings) listedEndpoints(host string) ([]endpoint, error) {
	origin := url.URL{Scheme: "https", Host: host, Path: "/v2"}
	if host == hub {
		origin.Host = "registry-1.docker.io"
	}
	for _, dir := range append(s.foldersOf(host), s.foldersOf("_default")...) {
		file := filepath.Join(dir, "hosts.toml")
		text, err := os.ReadFile(file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var endpoints []endpoint
		if err == nil {
			endpoints, err = parseHosts(text, dir, origin)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot use %s: %w", file, err)
		}
		return endpoints, nil
	}
	return []endpoint{{root: origin, resolves: true}}, nil
}

// foldersOf lists where a host's files may be. containerd also spells
// HOST:PORT as HOST_PORT_.
func (s *Settings) foldersOf(host string) []string {
	names := []string{host}
	if i := strings.LastIndexByte(host, ':'); i > 0 {
		names = []string{host[:i] + "_" + host[i+1:] + "_", host}
	}
	var folders []string
	for _, dir := range s.CertDirs {
		for _, name := range names {
			folders = append(folders, filepath.Join(dir, name))
		}
	}
	return folders
}

// secure adds what the configuration and the certificate folders hold for the
// endpoint's own host.
func (s *Settings) secure(e *endpoint) error {
	configured := s.Hosts[HostOf(e.root.Host)]
	e.plainHTTP = configured.PlainHTTP || e.root.Scheme == "http"
	e.tls = TLS{
		CAFiles:    slices.Concat(configured.CAFiles, e.tls.CAFiles),
		KeyPairs:   slices.Concat(configured.KeyPairs, e.tls.KeyPairs),
		SkipVerify: configured.SkipVerify || e.tls.SkipVerify,
	}
	for _, dir := range s.foldersOf(e.root.Host) {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("cannot read the certificates of %s: %w", e.root.Host, err)
		}
		for _, entry := range entries {
			file := filepath.Join(dir, entry.Name())
			switch filepath.Ext(file) {
			case ".crt":
				e.tls.CAFiles = append(e.tls.CAFiles, file)
			case ".cert":
				pair := KeyPair{Cert: file, Key: strings.TrimSuffix(file, ".cert") + ".key"}
				if _, err := os.Stat(pair.Key); errors.Is(err, fs.ErrNotExist) {
					pair.Key = file
				}
				e.tls.KeyPairs = append(e.tls.KeyPairs, pair)
			}
		}
	}
	return nil
}

// ParseAddress reads a server's address; without a scheme it means HTTPS.
func ParseAddress(address string) (*url.URL, error) {
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	// The address is not quoted in an error until it is known to hold no password.
	if strings.Contains(address, "@") {
		return nil, errors.New("a server's address must hold no login")
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, fmt.Errorf("want an address such as https://HOST:PORT, got %q", address)
	}
	return &url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: strings.TrimSuffix(path.Clean("/"+parsed.Path), "/")}, nil
}
