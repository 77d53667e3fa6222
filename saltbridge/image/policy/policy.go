// Package policy says which keys must have signed an image, going by its names.
package policy

import (
	"errors"
	"math"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
)

// Prefix is the start of a name, in whole parts and in one spelling: HOST[/PATH],
// an absolute path of this host, or Any.
type Prefix string

// Any is the prefix of every image, with a name or without.
const Any Prefix = "*"

// ParsePrefix reads a prefix as people write it. Its error does not quote the text.
func ParsePrefix(text string) (Prefix, error) {
	text = strings.TrimSpace(text)
	if transport, path, _ := strings.Cut(text, ":"); image.Transport(transport).IsFile() && filepath.IsAbs(path) {
		text = path
	}
	switch {
	case Prefix(text) == Any:
		return Any, nil
	case filepath.IsAbs(text):
		return Prefix(filepath.Clean(text)), nil
	}
	for _, scheme := range []string{"docker://", "https://", "http://"} {
		text = strings.TrimPrefix(text, scheme)
	}
	// With two more parts it is a whole name, to which no library/ is added.
	const more = "/x/x"
	ref, err := image.ParseReference(strings.TrimRight(strings.TrimSuffix(text, "/*"), "/") + more)
	if err != nil || ref.Transport != image.Named {
		return "", errors.New(`want HOST[:PORT][/PATH] with no tag, digest or glob; an absolute path; or "*"`)
	}
	return Prefix(strings.TrimSuffix(hostOf(ref.Registry)+"/"+ref.Repository, more)), nil
}

// hostOf gives one spelling to the addresses that surely mean one registry.
func hostOf(address string) string {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	if ip := net.ParseIP(host); ip.IsLoopback() {
		host = "localhost"
	} else if ip != nil {
		host = ip.String()
	}
	host = keychain.HostOf(host)
	if number, err := strconv.Atoi(port); err == nil && number != 80 && number != 443 {
		return net.JoinHostPort(host, strconv.Itoa(number))
	}
	return host
}

// spellings lists the forms of a reference that a prefix may be written for.
func spellings(ref image.Reference) []string {
	if ref.Transport != image.Named {
		return []string{ref.Path}
	}
	host := hostOf(ref.Registry)
	if short := strings.TrimPrefix(ref.Repository, "library/"); host == keychain.Hub && !strings.Contains(short, "/") {
		return []string{host + "/library/" + short, host + "/" + short}
	}
	return []string{host + "/" + ref.Repository}
}

// rest returns what follows the prefix in the reference's name.
func (p Prefix) rest(ref image.Reference) (rest string, matches bool) {
	starts := []string{string(p)}
	if ref.Transport != image.Named && p.isPath() {
		// A link may lead into the folder, or the prefix may be one.
		starts = append(starts, resolved(string(p)))
	}
	names := spellings(ref)
	if ref.Transport != image.Named {
		names = append(names, resolved(ref.Path))
	}
	for _, name := range names {
		for _, start := range starts {
			rest, found := strings.CutPrefix(name, strings.TrimSuffix(start, "/"))
			if found && (rest == "" || rest[0] == '/') {
				return rest, true
			}
		}
	}
	return "", false
}

func (p Prefix) isPath() bool { return strings.HasPrefix(string(p), "/") }

func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// Rule demands a signature by one of its keys.
type Rule struct {
	Prefix Prefix
	Keys   []string
}

// Mirror says that the images below Origin are also found below At.
type Mirror struct{ Origin, At Prefix }

// ParseMirror reads both sides as prefixes, of which a rewrite's may end in a tag or digest.
func ParseMirror(origin, at string) (mirror Mirror, ok bool) {
	read := func(text string) Prefix {
		prefix, err := ParsePrefix(text)
		if ref, notWhole := image.ParseReference(text); err != nil && notWhole == nil {
			prefix, _ = ParsePrefix(ref.Name()) // It stays empty.
		}
		return prefix
	}
	mirror = Mirror{Origin: read(origin), At: read(at)}
	return mirror, mirror.Origin != "" && mirror.At != ""
}

// Policy is a host's rules, and the mirrors by which an image has other names.
type Policy struct {
	Rules []Rule
	// Mirrors are the configuration's. Rewrites are a call's, and so can only add rules.
	Mirrors, Rewrites []Mirror
}

// Origins returns the names that an image in a mirror has where it came from.
func Origins(mirrors []Mirror, ref image.Reference) (origins []image.Reference) {
	for _, mirror := range mirrors {
		if rest, matches := mirror.At.rest(ref); matches {
			if origin, err := image.ParseReference(string(mirror.Origin) + rest); err == nil {
				origin.Tag, origin.Digest = ref.Tag, ref.Digest
				origins = append(origins, origin)
			}
		}
	}
	return origins
}

// For returns the rules that an image must satisfy to go by all these names: for
// each name those with the longest prefix. Any stands in for a name that has none.
// It does so for a file's path only if the file gives the image no name.
func (p Policy) For(names ...image.Reference) (rules []Rule) {
	isNamed := slices.ContainsFunc(names, func(name image.Reference) bool { return name.Transport == image.Named })
	for _, name := range names {
		own := p.longest(name)
		for _, origin := range Origins(p.Mirrors, name) {
			own = append(own, p.longest(origin)...)
		}
		if len(own) == 0 && (name.Transport == image.Named || !isNamed) {
			own = slices.DeleteFunc(slices.Clone(p.Rules), func(rule Rule) bool { return rule.Prefix != Any })
		}
		rules = append(rules, own...)
		for _, origin := range Origins(p.Rewrites, name) {
			rules = append(rules, p.longest(origin)...)
		}
	}
	return rules
}

// longest returns several rules only for two spellings of one prefix.
func (p Policy) longest(name image.Reference) (rules []Rule) {
	shortestRest := math.MaxInt
	for _, rule := range p.Rules {
		switch rest, matches := rule.Prefix.rest(name); {
		case !matches:
		case len(rest) < shortestRest:
			shortestRest, rules = len(rest), []Rule{rule}
		case len(rest) == shortestRest:
			rules = append(rules, rule)
		}
	}
	return rules
}
