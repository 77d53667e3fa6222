package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync"
	"sync/atomic"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
	"saltbridge/saltbridge/image/ranges"
)

const userAgent = "saltbridge"

// server talks to one endpoint about one repository.
type server struct {
	endpoint
	settings  *Settings
	transport stallGuard
	query     image.Query
	// repository is the repository's path on this server.
	repository string

	answered, speaksHTTP atomic.Bool
	// dead is set when the server never answered, so that a mirror that is down
	// costs one timeout, and not one for each layer.
	dead atomic.Pointer[failure]

	// sessions has a *session for the server, and for each that it redirects to.
	sessions sync.Map
	link     ranges.Link
}

// request names a manifest or blob below the repository.
type request struct {
	method, path string
	header       http.Header
	// query asks for a later page of a list.
	query string
	// byDigest says that the answer will be checked, so it matters less who gives it.
	byDigest bool
}

// do makes one attempt, logging in if it is asked to. Any response is a 2xx.
func (s *server) do(ctx context.Context, r request) (*http.Response, *failure) {
	// A request may be challenged by the server, and again where it is sent on to.
	negotiations := map[*session]*negotiation{}
	for range maxExchanges {
		response, failed := s.send(ctx, r, path.Join(s.repository, r.path))
		if failed != nil {
			return nil, failed
		}
		if response.StatusCode/100 == 2 {
			for _, n := range negotiations {
				n.warnOfRefusals()
			}
			return response, nil
		}
		session := s.session(response.Request.URL)
		failed = s.refusal(response, session.currentLogin())
		if !errors.Is(failed, image.ErrDenied) {
			return nil, failed
		}
		if negotiations[session] == nil {
			negotiations[session] = s.negotiate(ctx, session, response.Request.URL)
			defer negotiations[session].stop()
		}
		if failed := negotiations[session].answer(ctx, response, failed); failed != nil {
			return nil, failed
		}
	}
	return nil, &failure{kind: image.ErrDenied, text: fmt.Sprintf("access was refused: %s asked for a login %d times",
		s.root.Host, maxExchanges)}
}

// maxExchanges ends a request that is sent from one challenge to the next.
const maxExchanges = 20

// send asks for a path below the API's root, over HTTP if the server has no TLS
// and may do without.
func (s *server) send(ctx context.Context, r request, below string) (*http.Response, *failure) {
	if dead := s.dead.Load(); dead != nil {
		return nil, new(*dead)
	}
	address := s.address(below)
	if r.query != "" {
		address.RawQuery = strings.TrimPrefix(address.RawQuery+"&"+r.query, "&")
	}
	response, err := s.exchange(ctx, r, address)
	if err != nil && s.mayLackTLS(address, err) {
		address.Scheme = "http"
		if plain, plainErr := s.exchange(ctx, r, address); plainErr == nil || speaksNoTLS(err) {
			response, err = plain, plainErr
			s.speaksHTTP.Store(true)
		}
	}
	if err != nil {
		failed := noAnswer(err, s.answered.Load())
		if !failed.temporary && !s.answered.Load() && ctx.Err() == nil {
			s.dead.Store(new(*failed))
		}
		return nil, failed
	}
	s.answered.Store(true)
	return response, nil
}

func (s *server) address(below string) url.URL {
	address := s.root
	address.Path += "/" + below
	if s.speaksHTTP.Load() {
		address.Scheme = "http"
	}
	if !s.isRegistry(address.Host) {
		// This tells a mirror of several registries which one is meant.
		address.RawQuery = "ns=" + s.query.Reference.Registry
	}
	return address
}

func (s *server) mayLackTLS(address url.URL, err error) bool {
	if address.Scheme != "https" || failedHost(err) != address.Host {
		return false
	}
	if s.namedHTTP && !s.answered.Load() {
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		return !untrusted
	}
	// Without a port in its name, a server without TLS listens on another one.
	elsewhere := s.plainHTTP && address.Port() == "" && !s.answered.Load() && cannotConnect(err)
	return elsewhere || speaksNoTLS(err) && (s.plainHTTP || isLoopback(&address))
}

// exchange follows redirects, and gives each host only its own authorization.
func (s *server) exchange(ctx context.Context, r request, address url.URL) (*http.Response, error) {
	outgoing, err := http.NewRequestWithContext(ctx, r.method, address.String(), nil)
	if err != nil {
		return nil, err
	}
	outgoing.Header.Set("User-Agent", userAgent)
	maps.Copy(outgoing.Header, s.header)
	maps.Copy(outgoing.Header, r.header)
	s.session(outgoing.URL).authorize(outgoing)
	client := http.Client{Transport: s.transport, CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if err := s.checkRedirect(next, earlier, r.byDigest); err != nil {
			return err
		}
		s.session(next.URL).authorize(next)
		return nil
	}}
	return client.Do(outgoing)
}

func (s *server) isRegistry(host string) bool {
	return keychain.HostOf(host) == keychain.HostOf(s.query.Reference.Registry)
}
