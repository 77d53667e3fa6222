package archive

import (
	"net/netip"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
)

// Location is where an archive or a checksum file is.
type Location struct {
	// shown has neither login nor query, since both may be secret.
	shown string
	// Either address or file is set.
	address *url.URL
	file    string
	// path ends with the name under which the file was published.
	path string
}

// ParseLocation reads an HTTP or HTTPS URL, an absolute path, a file:// URL, or
// salt://PATH?copy=FILE, as the Salt module passes a file that it has fetched.
// Its errors do not quote the text.
func ParseLocation(text string) (Location, error) {
	if filepath.IsAbs(text) {
		file := filepath.Clean(text)
		return Location{shown: file, file: file, path: file}, nil
	}
	scheme, rest, isURL := strings.Cut(text, "://")
	switch scheme = strings.ToLower(scheme); {
	case !isURL:
		return Location{}, image.Errorf(image.ErrInvalid, "want an absolute path, or a URL that begins with https://, http:// or salt://")
	case scheme == "salt":
		return saltLocation(rest)
	case scheme != "http" && scheme != "https" && scheme != "file":
		return Location{}, image.Errorf(image.ErrInvalid, "want a URL that begins with https://, http://, file:// or salt://")
	}
	address, err := url.Parse(text)
	switch {
	case err != nil, scheme != "file" && (address.Hostname() == "" || splitsLogin(address)):
		return Location{}, image.Errorf(image.ErrInvalid, "the URL is malformed; in a login, write / ? # @ and %% as %%2F %%3F %%23 %%40 and %%25")
	case scheme == "file" && (address.Host != "" && address.Host != "localhost" || !filepath.IsAbs(address.Path)):
		return Location{}, image.Errorf(image.ErrInvalid, "want an absolute path after file://")
	case scheme == "file":
		return ParseLocation(address.Path)
	}
	address.Fragment, address.RawFragment = "", ""
	shown := url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path, RawPath: address.RawPath}
	return Location{shown: shown.String(), address: address, path: address.Path}, nil
}

// splitsLogin finds a login whose unescaped / ? or # has made a host of its
// first part, and a path, which is shown, of the rest.
func splitsLogin(address *url.URL) bool {
	host := address.Hostname()
	_, notIP := netip.ParseAddr(host)
	if notIP == nil || host == "localhost" || strings.Contains(host, ".") && address.Port() == "" {
		return false
	}
	rest := address.EscapedPath() + "?" + address.RawQuery + "#" + address.EscapedFragment()
	_, afterLogin, found := strings.Cut(rest, "@")
	return found && strings.Contains(afterLogin, "/") && !strings.Contains(rest, "/@")
}

func saltLocation(rest string) (Location, error) {
	name, escaped, _ := strings.Cut(rest, "?copy=")
	file, err := url.PathUnescape(escaped)
	if err != nil || !filepath.IsAbs(file) {
		return Location{}, image.Errorf(image.ErrInvalid, "only Salt can fetch salt://; call this through Salt, or give a path or a URL")
	}
	return Location{shown: "salt://" + name, file: file, path: name}, nil
}

// String holds no secret.
func (l Location) String() string { return l.shown }

// IsRemote is false for a file on this host.
func (l Location) IsRemote() bool { return l.address != nil }

func (l Location) name() string {
	if name := path.Base(l.path); name != "/" && name != "." && name != ".." {
		return name
	}
	return "file"
}

// Key is the same for URLs that differ only in who may use them, and until when.
func (l Location) Key() string {
	if !l.IsRemote() {
		return cache.Key(l.file)
	}
	parameters := slices.DeleteFunc(strings.Split(l.address.RawQuery, "&"), func(parameter string) bool {
		name, _, _ := strings.Cut(parameter, "=")
		return parameter == "" || grantsAccess(strings.ToLower(name))
	})
	return cache.Key(l.shown, parameters)
}

// grantsAccess knows tokens, and the parameters of the object stores' signed URLs.
func grantsAccess(parameter string) bool {
	signing := []string{
		"awsaccesskeyid", "googleaccessid", "expires", "policy", "key-pair-id", "jwt", "apikey", "api_key", "password",
		"sig", "se", "st", "sp", "spr", "sr", "sv", "skoid", "sktid", "skt", "ske", "sks", "skv",
	}
	return slices.Contains(signing, parameter) ||
		strings.HasPrefix(parameter, "x-amz-") || strings.HasPrefix(parameter, "x-goog-") ||
		strings.HasSuffix(parameter, "token") || strings.HasSuffix(parameter, "signature")
}
