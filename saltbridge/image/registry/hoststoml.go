package registry

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/net/http/httpguts"

	"saltbridge/saltbridge/scalar"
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
	DialTimeout  string         `toml:"dial_timeout"`
}

// parseHosts returns the file's mirrors in their order, then its server, which
// defaults to origin. Relative paths start at dir.
func parseHosts(text []byte, dir string, origin url.URL) ([]endpoint, error) {
	text = []byte(scalar.Text(text))
	var file struct {
		hostsEntry
		Server string                `toml:"server"`
		Hosts  map[string]hostsEntry `toml:"host"`
	}
	if err := toml.Unmarshal(text, &file); err != nil {
		return nil, malformedHosts(err)
	}
	var endpoints []endpoint
	for i, address := range hostsInOrder(text, file.Hosts) {
		e, err := file.Hosts[address].endpoint(address, dir)
		if err != nil {
			return nil, fmt.Errorf("host number %d: %w", i+1, err)
		}
		endpoints = append(endpoints, e)
	}
	if file.Server == "" {
		file.Server, file.Capabilities = origin.String(), nil
	}
	server, err := file.endpoint(file.Server, dir)
	if err != nil {
		return nil, fmt.Errorf("server: %w", err)
	}
	endpoints = append(endpoints, server)
	return slices.DeleteFunc(endpoints, func(e endpoint) bool { return e.capabilities == 0 }), nil
}

// malformedHosts keeps only the place: the parser's words may quote a header's value.
func malformedHosts(cause error) error {
	const problem = "it is not TOML, repeats a key, or has a value of the wrong type; correct it"
	if placed, ok := errors.AsType[*toml.DecodeError](cause); ok {
		line, column := placed.Position()
		return fmt.Errorf("line %d, column %d: %s", line, column, problem)
	}
	return errors.New(problem)
}

// hostsInOrder restores the order that decoding loses. A host may be first named
// by a table, a dotted key or an inline table.
func hostsInOrder(text []byte, hosts map[string]hostsEntry) []string {
	var addresses []string
	var visit func(table []string, node *unstable.Node) []string
	visit = func(table []string, node *unstable.Node) []string {
		key := slices.Clone(table)
		for parts := node.Key(); parts.Next(); {
			key = append(key, string(parts.Node().Data))
		}
		if len(key) > 1 && strings.EqualFold(key[0], "host") && !slices.Contains(addresses, key[1]) {
			if _, decoded := hosts[key[1]]; decoded {
				addresses = append(addresses, key[1])
			}
		}
		if len(key) == 1 && node.Kind == unstable.KeyValue && node.Value().Kind == unstable.InlineTable {
			for children := node.Value().Children(); children.Next(); {
				if children.Node().Kind == unstable.KeyValue {
					visit(key, children.Node())
				}
			}
		}
		return key
	}
	var parser unstable.Parser
	var table []string
	for parser.Reset(text); parser.NextExpression(); {
		switch node := parser.Expression(); node.Kind {
		case unstable.Table, unstable.ArrayTable:
			table = visit(nil, node)
		case unstable.KeyValue:
			visit(table, node)
		}
	}
	return addresses
}

func (h hostsEntry) capabilities() (can capability, err error) {
	if len(h.Capabilities) == 0 {
		return canPull | canResolve, nil
	}
	known := map[string]capability{"pull": canPull, "resolve": canResolve, "push": 0, "referrers": 0}
	for _, listed := range h.Capabilities {
		one, ok := known[strings.ToLower(listed)]
		if !ok {
			return 0, errors.New("capabilities: want pull, resolve, push or referrers")
		}
		can |= one
	}
	return can, nil
}

func (h hostsEntry) endpoint(address, dir string) (endpoint, error) {
	root, err := scalar.ServerIgnoringLogin(address)
	if err != nil {
		return endpoint{}, err
	}
	if !h.OverridePath && !strings.HasSuffix(root.Path, "/v2") {
		root.Path += "/v2"
	}
	e := endpoint{root: *root, header: http.Header{}, tls: TLS{SkipVerify: h.SkipVerify}}
	if e.capabilities, err = h.capabilities(); err != nil {
		return endpoint{}, err
	}
	if e.dialTimeout, err = time.ParseDuration(cmp.Or(h.DialTimeout, "0")); err != nil {
		return endpoint{}, errors.New("dial_timeout: want a duration such as 5s")
	}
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
			text := fmt.Sprint(value)
			if !httpguts.ValidHeaderFieldName(key) || !httpguts.ValidHeaderFieldValue(text) {
				return endpoint{}, errors.New("header: want NAME = \"VALUE\", each on one line")
			}
			e.header.Add(key, text)
		}
	}
	// containerd tries TLS first where it is set up for an http:// address.
	hasTLS := h.SkipVerify || h.CA != nil || h.Client != nil
	if port := root.Port(); hasTLS && root.Scheme == "http" && port != "" && port != "80" {
		e.root.Scheme, e.namedHTTP = "https", true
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
			return nil, errors.New("want a file's path")
		case filepath.IsAbs(file):
			files = append(files, file)
		case file != "":
			files = append(files, filepath.Join(dir, file))
		}
	}
	return files, nil
}
