package registry

import (
	"net/url"

	"saltbridge/saltbridge/scalar"

	"golang.org/x/net/http/httpproxy"
)

// ProxyFunc is config.ProxyFunc, except that a malformed address fails the
// requests that would use it, where that would ignore or misread it.
func ProxyFunc(config httpproxy.Config) func(*url.URL) (*url.URL, error) {
	const unusable = "unusable.invalid"
	for _, address := range []*string{&config.HTTPProxy, &config.HTTPSProxy} {
		if *address == "" {
			continue
		}
		var err error
		if *address, err = scalar.Proxy(*address); err != nil {
			*address = "http://" + unusable
		}
	}
	pick := config.ProxyFunc()
	return func(target *url.URL) (*url.URL, error) {
		proxy, err := pick(target)
		if proxy != nil && proxy.Host == unusable {
			return nil, scalar.ErrBadProxy
		}
		return proxy, err
	}
}
