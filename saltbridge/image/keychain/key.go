package keychain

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
type Repository struct {
	// Host is as HostOf gives it.
	Host, Path string
}

func nameOf(ref image.Reference) Repository {
	return Repository{Host: HostOf(ref.Registry), Path: ref.Repository}
}

// String is HOST/PATH.
func (n Repository) String() string { return n.Host + "/" + n.Path }

// loginKey says what a stored login is for: HOST[:PORT][/PATH], or a URL. A
// label of the host may be a glob.
type loginKey struct {
	Repository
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
	return loginKey{Repository{Host: HostOf(text), Path: strings.Trim(below, "/")}, isURL}
}

// Key gives one spelling to all the keys that name a whole registry.
func Key(text string) string {
	if key := parseLoginKey(text); key.Path == "" {
		return key.Host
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
	if k.Host == host {
		return true
	}
	pattern, have := url.URL{Host: k.Host}, url.URL{Host: host}
	// With slashes for dots, a glob matches within one label.
	asPath := func(name string) string { return strings.ReplaceAll(name, ".", "/") }
	matched, _ := path.Match(asPath(pattern.Hostname()), asPath(have.Hostname()))
	return matched && pattern.Port() == have.Port()
}

// keysFor lists the keys whose entries apply to a repository: the longest path
// first, and a named host before a glob.
func keysFor[V any](entries map[string]V, name Repository, covers pathRule) []string {
	var matching, sameHost []string
	for _, text := range slices.Sorted(maps.Keys(entries)) {
		switch key := parseLoginKey(text); {
		case !key.coversHost(name.Host):
		case covers(name.Path, key.Path):
			matching = append(matching, text)
		case key.isURL:
			// Docker takes any URL for the name of its host.
			sameHost = append(sameHost, text)
		}
	}
	closeness := func(text string) int {
		switch key := parseLoginKey(text); {
		case key.Host != name.Host:
			return 0
		case key.isURL:
			return 1
		}
		return 2
	}
	slices.SortStableFunc(matching, func(a, b string) int {
		return cmp.Or(len(parseLoginKey(b).Path)-len(parseLoginKey(a).Path), closeness(b)-closeness(a))
	})
	if len(matching) == 0 {
		return sameHost
	}
	return matching
}
