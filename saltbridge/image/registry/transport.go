package registry

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/image/ranges"
)

const (
	// The registry gets as long to connect as the runtimes give it. A mirror
	// gets less, since another server is waiting.
	registryConnectTimeout = 30 * time.Second
	mirrorConnectTimeout   = 10 * time.Second
	handshakeTimeout       = 10 * time.Second
	// idleTimeout is short, since it alone closes the connections in a query's Sessions.
	idleTimeout = 2 * time.Second
)

func (s *Settings) transport(e endpoint, isLast bool) (stallGuard, error) {
	secured, err := e.tls.config()
	if err != nil {
		return stallGuard{}, err
	}
	connectTimeout := mirrorConnectTimeout
	if isLast {
		connectTimeout = registryConnectTimeout
	}
	transport := &http.Transport{
		DialContext:           (&net.Dialer{Timeout: cmp.Or(e.dialTimeout, min(connectTimeout, s.StallTimeout))}).DialContext,
		TLSClientConfig:       secured,
		TLSHandshakeTimeout:   min(handshakeTimeout, s.StallTimeout),
		ResponseHeaderTimeout: s.StallTimeout,
		IdleConnTimeout:       idleTimeout,
		MaxIdleConnsPerHost:   ranges.MaxParts,
		OnProxyConnectResponse: func(_ context.Context, proxy *url.URL, _ *http.Request, response *http.Response) error {
			if response.StatusCode == http.StatusOK {
				return nil
			}
			return &proxyRefusal{host: proxy.Host, status: response.StatusCode}
		},
	}
	if s.Proxy != nil {
		transport.Proxy = func(request *http.Request) (*url.URL, error) { return s.Proxy(request.URL) }
	}
	return stallGuard{Transport: transport, limit: s.StallTimeout}, nil
}

func (t TLS) config() (*tls.Config, error) {
	files := slices.Clone(t.CAFiles)
	for _, pair := range t.KeyPairs {
		files = append(files, pair.Cert, pair.Key)
	}
	// The errors below name the file.
	if slices.ContainsFunc(files, func(file string) bool { return strings.Contains(file, "-----BEGIN") }) {
		return nil, errors.New("a certificate or key is given in place of its file; save it, and give the file's path")
	}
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
