package scalar

import (
	"errors"
	"net/url"
	"path"
	"slices"
	"strings"
)

// ErrBadProxy never quotes the address, which may hold a password.
var ErrBadProxy = errors.New("want a URL such as http://HOST:PORT, with any / ? # % or space in its login percent-encoded")

// Proxy reads a proxy's address; without a scheme it means HTTP.
func Proxy(address string) (string, error) {
	address = withScheme(address, "http")
	if parseURL(address, "http", "https", "socks5", "socks5h") == nil {
		return "", ErrBadProxy
	}
	return address, nil
}

// Server reads a web server's address; without a scheme it means HTTPS. Its
// errors never quote the address, which may hold a password or a token.
func Server(address string) (*url.URL, error) {
	if strings.Contains(address, "@") {
		return nil, errors.New("a server's address must hold no login; store the login under the server's host")
	}
	return ServerIgnoringLogin(address)
}

// ServerIgnoringLogin is Server, but drops a login from the address.
func ServerIgnoringLogin(address string) (*url.URL, error) {
	parsed := parseURL(withScheme(address, "https"), "http", "https")
	if parsed == nil {
		return nil, errors.New("want an address such as https://HOST:PORT")
	}
	below := strings.TrimSuffix(path.Clean("/"+parsed.Path), "/")
	return &url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: below}, nil
}

func withScheme(address, scheme string) string {
	if address = strings.TrimSpace(address); strings.Contains(address, "://") {
		return address
	}
	return scheme + "://" + address
}

// parseURL returns nil unless the address has a host and one of the schemes.
func parseURL(address string, schemes ...string) *url.URL {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Hostname() == "" || !slices.Contains(schemes, parsed.Scheme) {
		return nil
	}
	// The start of a password with a slash or the like in it would be taken for
	// the host and port, and so be told in errors.
	if strings.Contains(parsed.Path+parsed.RawQuery+parsed.Fragment, "@") {
		return nil
	}
	return parsed
}
