package registry

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"saltbridge/saltbridge/image/keychain"
)

const maxRedirects = 10

// errForbiddenTarget marks an address that a server sent us to, and that we do not follow.
var errForbiddenTarget = errors.New("refusing to follow the server")

// checkRedirect takes from the next request what was meant for the first.
// harmless is as for mayFollow.
func (s *server) checkRedirect(next *http.Request, earlier []*http.Request, harmless bool) error {
	if len(earlier) >= maxRedirects {
		return fmt.Errorf("%w through more than %d redirects", errForbiddenTarget, maxRedirects)
	}
	// The last address may have a signature in it.
	next.Header.Del("Referer")
	// net/http would keep the login for another port or a subdomain.
	if first := earlier[0].URL; originOf(next.URL) != originOf(first) && !isUpgrade(first, next.URL) {
		if next.Method != http.MethodGet && next.Method != http.MethodHead {
			return fmt.Errorf("%w to %s with a login", errForbiddenTarget, next.URL.Host)
		}
		next.Header.Del("Authorization")
		for key := range s.header {
			next.Header.Del(key)
		}
	}
	return s.settings.mayFollow(s.endpoint, next.URL, harmless)
}

// isUpgrade holds for a host that sends its callers from HTTP to HTTPS.
func isUpgrade(from, to *url.URL) bool {
	return from.Scheme == "http" && to.Scheme == "https" && strings.EqualFold(from.Host, to.Host)
}

// mayFollow checks the address of a redirect or of a token server. A request is
// harmless if it holds no login, and its answer cannot change which image is read.
func (s *Settings) mayFollow(from endpoint, target *url.URL, harmless bool) error {
	// Clouds keep their metadata services on link-local addresses.
	if address, err := netip.ParseAddr(target.Hostname()); err == nil && address.IsLinkLocalUnicast() &&
		target.Hostname() != from.root.Hostname() {
		return fmt.Errorf("%w to the link-local address %s", errForbiddenTarget, address)
	}
	switch {
	case target.Scheme != "http" && target.Scheme != "https":
		return fmt.Errorf("%w to an address that is neither HTTP nor HTTPS", errForbiddenTarget)
	case target.Scheme == "https", from.plainHTTP, s.Hosts[keychain.HostOf(target.Host)].PlainHTTP:
		return nil
	case isLoopback(target) && isLoopback(&from.root), !isLoopback(target) && harmless:
		return nil
	}
	return fmt.Errorf("%w to plain HTTP at %s; set plain_http for that host to allow it", errForbiddenTarget, target.Host)
}

func (s *server) mayCarryLogin(target *url.URL) bool {
	return s.settings.mayFollow(s.endpoint, target, false) == nil
}

func isLoopback(address *url.URL) bool {
	ip, err := netip.ParseAddr(address.Hostname())
	return err == nil && ip.IsLoopback() || strings.EqualFold(address.Hostname(), "localhost")
}
