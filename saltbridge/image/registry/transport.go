package registry

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"
)

const (
	connectTimeout = 10 * time.Second
	idleTimeout    = 15 * time.Second
	maxRedirects   = 10
)

// errForbiddenTarget marks an address that a registry sent us to, and that we do not follow.
var errForbiddenTarget = errors.New("refusing to follow the registry")

func (s *Settings) httpClient(e endpoint) (*http.Client, error) {
	secured, err := e.tls.config()
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		DialContext:           (&net.Dialer{Timeout: min(connectTimeout, s.StallTimeout)}).DialContext,
		TLSClientConfig:       secured,
		TLSHandshakeTimeout:   min(connectTimeout, s.StallTimeout),
		ResponseHeaderTimeout: s.StallTimeout,
		IdleConnTimeout:       idleTimeout,
		MaxIdleConnsPerHost:   4,
		DisableCompression:    true,
	}
	if s.Proxy != nil {
		transport.Proxy = func(request *http.Request) (*url.URL, error) { return s.Proxy(request.URL) }
	}
	return &http.Client{
		Transport: stallGuard{Transport: transport, limit: s.StallTimeout},
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			if len(earlier) >= maxRedirects {
				return fmt.Errorf("%w through more than %d redirects", errForbiddenTarget, maxRedirects)
			}
			// net/http would keep the login for another port or a subdomain.
			if first := earlier[0].URL; next.URL.Host != first.Host || next.URL.Scheme != first.Scheme {
				if next.Method != http.MethodGet && next.Method != http.MethodHead {
					return fmt.Errorf("%w to %s with a login", errForbiddenTarget, next.URL.Host)
				}
				next.Header.Del("Authorization")
				for key := range e.header {
					next.Header.Del(key)
				}
			}
			return s.mayFollow(e, next.URL)
		},
	}, nil
}

// mayFollow checks the address of a redirect or of a token server.
func (s *Settings) mayFollow(from endpoint, target *url.URL) error {
	// Clouds keep their metadata services on link-local addresses.
	if address, err := netip.ParseAddr(target.Hostname()); err == nil && address.IsLinkLocalUnicast() && target.Hostname() != from.root.Hostname() {
		return fmt.Errorf("%w to the link-local address %s", errForbiddenTarget, address)
	}
	if target.Scheme == "https" || from.plainHTTP || s.Hosts[HostOf(target.Host)].PlainHTTP || isLoopback(&from.root) && isLoopback(target) {
		return nil
	}
	return fmt.Errorf("%w to plain HTTP at %s; set plain_http for that host to allow it", errForbiddenTarget, target.Host)
}

func isLoopback(address *url.URL) bool {
	ip, err := netip.ParseAddr(address.Hostname())
	return err == nil && ip.IsLoopback() || strings.EqualFold(address.Hostname(), "localhost")
}

func (t TLS) config() (*tls.Config, error) {
	config := &tls.Config{InsecureSkipVerify: t.SkipVerify}
	if len(t.CAFiles) > 0 {
		var err error
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			return nil, fmt.Errorf("cannot read the system's CA certificates: %w", err)
		}
	}
	for _, file := range t.CAFiles {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("cannot read a CA certificate: %w", err)
		}
		if !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("cannot use %s: it holds no certificate in PEM form", file)
		}
	}
	for _, pair := range t.KeyPairs {
		certificate, err := tls.LoadX509KeyPair(pair.Cert, pair.Key)
		if err != nil {
			return nil, fmt.Errorf("cannot use the client certificate %s: %w", pair.Cert, err)
		}
		config.Certificates = append(config.Certificates, certificate)
	}
	return config, nil
}
