package registry

import (
	"errors"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

// ErrBadProxy never quotes the address, which may hold a password.
var ErrBadProxy = errors.New("want a URL such as http://HOST:PORT, with any / ? # % or space in its login percent-encoded")

// ParseProxy reads a proxy's address; without a scheme it means HTTP.
func ParseProxy(address string) (string, error) {
	if address = strings.TrimSpace(address); !strings.Contains(address, "://") {
		address = "http://" + address
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Hostname() == "" || hasStrayLogin(parsed) ||
		!slices.Contains([]string{"http", "https", "socks5", "socks5h"}, parsed.Scheme) {
		return "", ErrBadProxy
	}
	return address, nil
}

// hasStrayLogin notices a password with a slash or the like in it, whose start
// would be taken for the host and port, and so be told in errors.
func hasStrayLogin(address *url.URL) bool {
	return strings.Contains(address.Path+address.RawQuery+address.Fragment, "@")
}

// ProxyFunc is config.ProxyFunc, except that a malformed address fails the
// requests that would use it, where that would ignore or misread it.
func ProxyFunc(config httpproxy.Config) func(*url.URL) (*url.URL, error) {
	const unusable = "unusable.invalid"
	for _, address := range []*string{&config.HTTPProxy, &config.HTTPSProxy} {
		if *address == "" {
			continue
		}
		var err error
		if *address, err = ParseProxy(*address); err != nil {
			*address = "http://" + unusable
		}
	}
	pick := config.ProxyFunc()
	return func(target *url.URL) (*url.URL, error) {
		proxy, err := pick(target)
		if proxy != nil && proxy.Host == unusable {
			return nil, ErrBadProxy
		}
		return proxy, err
	}
}
