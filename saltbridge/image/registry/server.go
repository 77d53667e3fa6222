package registry

import (
	"context"
	"maps"
	"net/http"
	"path"
	"sync"
	"sync/atomic"

	"saltbridge/saltbridge/image"
)

const userAgent = "saltbridge"

// server talks to one endpoint about one repository.
type server struct {
	endpoint
	settings *Settings
	client   *http.Client
	// registry is the host that the image names, and repository its path on this server.
	registry, repository string
	auth                 image.Auth

	answered, speaksHTTP atomic.Bool
	// dead is set when the server never answered, so that a mirror that is down
	// costs one timeout, and not one for each layer.
	dead atomic.Pointer[failure]

	// mu is held while logging in, so that parallel requests log in once.
	mu            sync.Mutex
	login         Login
	authorization string
	// unreadable is why the stored login could not be used, if it could not.
	unreadable error
}

// request names a manifest or blob below the repository.
type request struct {
	method, path string
	header       http.Header
}

// do makes one attempt, logging in if it is asked to. Any response is a 2xx.
func (s *server) do(ctx context.Context, r request) (*http.Response, *failure) {
	authorization := s.currentAuthorization()
	response, failed := s.send(ctx, r, authorization)
	if failed != nil {
		return nil, failed
	}
	// A challenge from the target of a redirect gets no login.
	if response.StatusCode == http.StatusUnauthorized && response.Request.URL.Host == s.root.Host {
		response.Body.Close()
		if failed := s.logIn(ctx, response.Header, authorization); failed != nil {
			return nil, failed
		}
		if response, failed = s.send(ctx, r, s.currentAuthorization()); failed != nil {
			return nil, failed
		}
	}
	if response.StatusCode/100 != 2 {
		return nil, s.refusal(response)
	}
	return response, nil
}

func (s *server) currentAuthorization() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.authorization
}

func (s *server) refusal(response *http.Response) *failure {
	s.mu.Lock()
	login, unreadable := s.login, s.unreadable
	s.mu.Unlock()
	failed := refusal(response, login)
	if unreadable != nil {
		failed.text += "; " + unreadable.Error()
	}
	return failed
}

func (s *server) send(ctx context.Context, r request, authorization string) (*http.Response, *failure) {
	if dead := s.dead.Load(); dead != nil {
		return nil, new(*dead)
	}
	address := s.root
	address.Path = path.Join("/", s.root.Path, s.repository, r.path)
	if s.speaksHTTP.Load() {
		address.Scheme = "http"
	}
	if !s.isRegistry() {
		// This tells a mirror of several registries which one is meant.
		address.RawQuery = "ns=" + s.registry
	}
	outgoing, err := http.NewRequestWithContext(ctx, r.method, address.String(), nil)
	if err != nil {
		return nil, &failure{kind: image.ErrUnavailable, text: err.Error()}
	}
	outgoing.Header.Set("User-Agent", userAgent)
	maps.Copy(outgoing.Header, s.header)
	maps.Copy(outgoing.Header, r.header)
	if authorization != "" {
		outgoing.Header.Set("Authorization", authorization)
	}
	response, err := s.client.Do(outgoing)
	if speaksNoTLS(err) && address.Scheme == "https" && (s.plainHTTP || isLoopback(&address)) {
		s.speaksHTTP.Store(true)
		return s.send(ctx, r, authorization)
	}
	if err != nil {
		failed := noAnswer(address.Host, err, s.answered.Load())
		if !failed.passing && !s.answered.Load() && ctx.Err() == nil {
			s.dead.Store(new(*failed))
		}
		return nil, failed
	}
	s.answered.Store(true)
	return response, nil
}

func (s *server) isRegistry() bool { return HostOf(s.root.Host) == HostOf(s.registry) }
