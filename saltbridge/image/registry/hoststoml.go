package registry

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// hostsEntry is one server of containerd's hosts.toml. containerd's own reader
// is not used: it ignores a malformed file, and skips verification on loopback.
type hostsEntry struct {
	Capabilities []string       `toml:"capabilities"`
	CA           any            `toml:"ca"`
	Client       any            `toml:"client"`
	SkipVerify   bool           `toml:"skip_verify"`
	Header       map[string]any `toml:"header"`
	OverridePath bool           `toml:"override_path"`
}

// parseHosts returns the file's mirrors in their order, then its server, which
// defaults to origin. Relative paths start at dir.
func parseHosts(text []byte, dir string, origin url.URL) ([]endpoint, error) {
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	var file struct {
		hostsEntry
		Server string                `toml:"server"`
		Hosts  map[string]hostsEntry `toml:"host"`
	}
	if err := toml.Unmarshal(text, &file); err != nil {
		if placed, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := placed.Position()
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		return nil, err
	}
	if file.Server == "" {
		file.Server = origin.String()
	}
	var endpoints []endpoint
	add := func(address string, entry hostsEntry) error {
		if !entry.can("pull") {
			return nil
		}
		e, err := entry.endpoint(address, dir)
		endpoints = append(endpoints, e)
		return err
	}
	for _, address := range hostsInOrder(text) {
		if err := add(address, file.Hosts[address]); err != nil {
			return nil, err
		}
	}
	if err := add(file.Server, file.hostsEntry); err != nil {
		return nil, err
	}
	return endpoints, nil
}

// hostsInOrder lists the [host."…"] tables, whose order decoding loses.
func hostsInOrder(text []byte) []string {
	var parser unstable.Parser
	var addresses []string
	for parser.Reset(text); parser.NextExpression(); {
		table := parser.Expression()
		if table.Kind != unstable.Table {
			continue
		}
		if key := table.Key(); key.Next() && string(key.Node().Data) == "host" && key.Next() {
			if address := string(key.Node().Data); !slices.Contains(addresses, address) {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

func (h hostsEntry) can(capability string) bool {
	return len(h.Capabilities) == 0 || slices.ContainsFunc(h.Capabilities, func(listed string) bool {
		return strings.EqualFold(listed, capability)
	})
}

func (h hostsEntry) endpoint(address, dir string) (endpoint, error) {
	root, err := ParseAddress(address)
	if err != nil {
		return endpoint{}, err
	}
	if !h.OverridePath && !strings.HasSuffix(root.Path, "/v2") {
		root.Path += "/v2"
	}
	e := endpoint{root: *root, resolves: h.can("resolve"), header: http.Header{}, tls: TLS{SkipVerify: h.SkipVerify}}
	if e.tls.CAFiles, err = paths(h.CA, dir); err != nil {
		return endpoint{}, fmt.Errorf("ca: %w", err)
	}
	for _, client := range listOf(h.Client) {
		pair, err := paths(client, dir)
		if err != nil || len(pair) == 0 || len(pair) > 2 {
			return endpoint{}, errors.New("client: want a file, or a list of files or of [certificate, key] pairs")
		}
		e.tls.KeyPairs = append(e.tls.KeyPairs, KeyPair{Cert: pair[0], Key: pair[len(pair)-1]})
	}
	for key, values := range h.Header {
		for _, value := range listOf(values) {
			e.header.Add(key, fmt.Sprint(value))
		}
	}
	return e, nil
}

func listOf(value any) []any {
	if list, ok := value.([]any); ok || value == nil {
		return list
	}
	return []any{value}
}

func paths(value any, dir string) ([]string, error) {
	var files []string
	for _, item := range listOf(value) {
		file, ok := item.(string)
		switch {
		case !ok:
			return nil, fmt.Errorf("want a file's path, got %v", item)
		case filepath.IsAbs(file):
			files = append(files, file)
		case file != "":
			files = append(files, filepath.Join(dir, file))
		}
	}
	return files, nil
}
