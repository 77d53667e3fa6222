package registry

import (
	"cmp"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"saltbridge/saltbridge/image"
)

// Repository is what a login is sought for.
type repositoryName struct {
	// Host is as HostOf gives it.
	host, path string
}

func nameOf(ref image.Reference) repositoryName {
	return repositoryName{host: HostOf(ref.Registry), path: ref.Repository}
}

func (n repositoryName) String() string { return n.host + "/" + n.path }

// loginKey says what a stored login is for: HOST[:PORT][/PATH], or a URL. A
// label of the host may be a glob.
type loginKey struct {
	repositoryName
	isURL bool
}

func parseLoginKey(text string) loginKey {
	text = strings.TrimSpace(text)
	_, rest, isURL := strings.Cut(text, "://")
	if !isURL {
		rest = text
	}
	_, below, _ := strings.Cut(rest, "/")
	// The API's root is no part of a repository's name.
	if version, rest, _ := strings.Cut(below, "/"); version == "v1" || version == "v2" {
		below = rest
	}
	return loginKey{repositoryName{host: HostOf(text), path: strings.Trim(below, "/")}, isURL}
}

// Key gives one spelling to all the keys that name a whole registry.
func LoginKey(text string) string {
	if key := parseLoginKey(text); key.path == "" {
		return key.host
	}
	return strings.TrimSpace(text)
}

// pathRule says whether a key's path covers a repository's.
type pathRule func(repository, key string) bool

// wholeSegments keeps the login for apps from apps-private.
func wholeSegments(repository, key string) bool {
	return key == "" || strings.HasPrefix(repository+"/", key+"/")
}

// anyPrefix is the kubelet's rule.
func anyPrefix(repository, key string) bool { return strings.HasPrefix(repository, key) }

func (k loginKey) coversHost(host string) bool {
	if k.host == host {
		return true
	}
	pattern, have := url.URL{Host: k.host}, url.URL{Host: host}
	// With slashes for dots, a glob matches within one label.
	asPath := func(name string) string { return strings.ReplaceAll(name, ".", "/") }
	matched, _ := path.Match(asPath(pattern.Hostname()), asPath(have.Hostname()))
	return matched && pattern.Port() == have.Port()
}

// keysFor lists the keys whose entries apply to a repository: the longest path
// first, and a named host before a glob.
func keysFor[V any](entries map[string]V, name repositoryName, covers pathRule) []string {
	var matching, sameHost []string
	for _, text := range slices.Sorted(maps.Keys(entries)) {
		switch key := parseLoginKey(text); {
		case !key.coversHost(name.host):
		case covers(name.path, key.path):
			matching = append(matching, text)
		case key.isURL:
			// Docker takes any URL for the name of its host.
			sameHost = append(sameHost, text)
		}
	}
	closeness := func(text string) int {
		switch key := parseLoginKey(text); {
		case key.host != name.host:
			return 0
		case key.isURL:
			return 1
		}
		return 2
	}
	slices.SortStableFunc(matching, func(a, b string) int {
		return cmp.Or(len(parseLoginKey(b).path)-len(parseLoginKey(a).path), closeness(b)-closeness(a))
	})
	if len(matching) == 0 {
		return sameHost
	}
	return matching
}
