package registry

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/image/keychain"
	"saltbridge/saltbridge/scalar"
)

// endpoint is one server that may hold a repository: a mirror, or the registry.
type endpoint struct {
	// root is the API's root, usually https://HOST/v2.
	root url.URL
	// prefix goes before the repository's name, for a mirror that keeps
	// another registry's images in a project of its own.
	prefix       string
	capabilities capability
	header       http.Header
	// dialTimeout is zero for the default.
	dialTimeout time.Duration
	// plainHTTP lets an https root fall back to HTTP.
	plainHTTP bool
	// namedHTTP says that it was given as http://, so that any doubt is settled for HTTP.
	namedHTTP bool
	tls       TLS
}

// capability is what a server is trusted with.
type capability int

const (
	// canPull is for content that is asked for by its digest.
	canPull capability = 1 << iota
	// canResolve is for saying what a tag means.
	canResolve
)

// endpoints lists the servers for a registry, in the order to try them: the
// configured mirrors, those of the runtimes, and the registry itself.
func (s *Settings) endpoints(host string) ([]endpoint, error) {
	var endpoints []endpoint
	for _, mirror := range s.Hosts[keychain.HostOf(host)].Mirrors {
		root, err := scalar.Server(mirror)
		if err != nil {
			return nil, err
		}
		prefix := strings.TrimPrefix(root.Path+"/", "/v2/")
		root.Path = "/v2"
		endpoints = append(endpoints, endpoint{root: *root, prefix: strings.Trim(prefix, "/"), capabilities: canPull | canResolve})
	}
	runtimes := s.readRuntimeConfigs()
	dirs := slices.Concat(s.CertDirs, runtimes.certDirs)
	listed, err := listedEndpoints(dirs, host)
	if err != nil {
		return nil, err
	}
	// They go after the mirrors of hosts.toml, which says more about each.
	last := max(len(listed)-1, 0)
	for _, mirror := range runtimes.mirrorsOf(host) {
		known := func(e endpoint) bool { return e.root == mirror.root && e.prefix == "" }
		if !slices.ContainsFunc(slices.Concat(endpoints, listed), known) {
			listed = slices.Insert(listed, last, mirror)
			last++
		}
	}
	endpoints = append(endpoints, listed...)
	for i := range endpoints {
		if err := s.addTLS(&endpoints[i], dirs); err != nil {
			return nil, err
		}
	}
	return endpoints, nil
}

// listedEndpoints reads the first hosts.toml that applies to host.
func listedEndpoints(certDirs []string, host string) ([]endpoint, error) {
	origin := url.URL{Scheme: "https", Host: host, Path: "/v2"}
	if host == keychain.Hub {
		origin.Host = "registry-1.docker.io"
	}
	for _, dir := range foldersOf(certDirs, host) {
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
	return []endpoint{{root: origin, capabilities: canPull | canResolve}}, nil
}

// foldersOf lists the folders that hold a host's files. As in containerd,
// HOST:PORT may be spelled HOST_PORT_, and _default serves a host that has no
// folder beside it.
func foldersOf(certDirs []string, host string) []string {
	names := []string{host}
	if i := strings.LastIndexByte(host, ':'); i > 0 {
		names = []string{host[:i] + "_" + host[i+1:] + "_", host}
	}
	var own, defaults []string
	for _, dir := range certDirs {
		before := len(own)
		for _, name := range names {
			if folder := filepath.Join(dir, name); !isAbsent(folder) {
				own = append(own, folder)
			}
		}
		if folder := filepath.Join(dir, "_default"); len(own) == before && !isAbsent(folder) {
			defaults = append(defaults, folder)
		}
	}
	return append(own, defaults...)
}

// isAbsent is false for what cannot be looked at, so that reading it says why.
func isAbsent(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// addTLS adds what the configuration and the certificate folders hold for the
// endpoint's own host.
func (s *Settings) addTLS(e *endpoint, certDirs []string) error {
	configured := s.Hosts[keychain.HostOf(e.root.Host)]
	e.plainHTTP = e.namedHTTP || configured.PlainHTTP || e.root.Scheme == "http"
	e.tls = TLS{
		CAFiles:    slices.Concat(configured.CAFiles, e.tls.CAFiles),
		KeyPairs:   slices.Concat(configured.KeyPairs, e.tls.KeyPairs),
		SkipVerify: configured.SkipVerify || e.tls.SkipVerify,
	}
	for _, dir := range foldersOf(certDirs, e.root.Host) {
		// The certificates in _default are those that its hosts.toml names, if it has one.
		if filepath.Base(dir) == "_default" && !isAbsent(filepath.Join(dir, "hosts.toml")) {
			continue
		}
		entries, err := os.ReadDir(dir)
		if err != nil {
			return fmt.Errorf("cannot read the certificates of %s: %w", e.root.Host, err)
		}
		for _, entry := range entries {
			switch file := filepath.Join(dir, entry.Name()); {
			case entry.IsDir():
			case filepath.Ext(file) == ".crt":
				e.tls.CAFiles = append(e.tls.CAFiles, file)
			case filepath.Ext(file) == ".cert":
				pair := KeyPair{Cert: file, Key: strings.TrimSuffix(file, ".cert") + ".key"}
				if isAbsent(pair.Key) {
					pair.Key = file
				}
				e.tls.KeyPairs = append(e.tls.KeyPairs, pair)
			}
		}
	}
	return nil
}
