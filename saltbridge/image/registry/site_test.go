package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	inprocess "github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/testkit"
)

// store is an in-process registry that holds one image, as tools:v1.
type store struct {
	http.Handler
	digest digest.Digest
}

func newStore(t *testing.T) *store {
	s := &store{Handler: inprocess.New(inprocess.Logger(log.New(io.Discard, "", 0)))}
	s.push(t, "tools:v1")
	return s
}

func (s *store) push(t *testing.T, repoTag string) {
	server := httptest.NewServer(s)
	defer server.Close()
	made := must(random.Image(100_000, 1))
	check(t, remote.Write(must(name.ParseReference(hostOf(server)+"/"+repoTag)), made))
	s.digest = digest.Digest(must(made.Digest()).String())
}

// site serves a store on loopback, behind a fault.
type site struct {
	*httptest.Server
	mu   sync.Mutex
	seen []*http.Request
}

// A fault returns true when it has answered. n counts the earlier requests for the same path.
type fault func(w http.ResponseWriter, r *http.Request, n int) bool

func newSite(t *testing.T, behind http.Handler, f fault) *site {
	s := &site{}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n := len(s.requests(r.URL.Path))
		s.mu.Lock()
		s.seen = append(s.seen, r.Clone(context.Background()))
		s.mu.Unlock()
		if f == nil || !f(w, r, n) {
			behind.ServeHTTP(w, r)
		}
	}))
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(s.Close)
	return s
}

func serve(t *testing.T, behind http.Handler, f fault) *site {
	s := newSite(t, behind, f)
	s.Start()
	return s
}

func (s *site) host() string { return hostOf(s.Server) }

func (s *site) requests(pathPart string) (found []*http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.seen {
		if strings.Contains(r.URL.Path, pathPart) {
			found = append(found, r)
		}
	}
	return found
}

func hostOf(server *httptest.Server) string { return server.Listener.Addr().String() }

func answer(code int, header ...string) fault {
	return func(w http.ResponseWriter, _ *http.Request, _ int) bool {
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(code)
		return true
	}
}

func newSource() *Source {
	return &Source{Settings: Settings{Hosts: map[string]Host{}, Retries: 3, FirstPause: time.Millisecond, StallTimeout: time.Minute}}
}

func queryFor(reference string) image.Query {
	return image.Query{Reference: must(image.ParseReference(reference)), Platform: must(image.ParsePlatform("")), Progress: func(image.Progress) {}}
}

// fetch reads the whole image, and checks each layer.
func fetch(ctx context.Context, source *Source, query image.Query) (digest.Digest, error) {
	identity, err := source.Resolve(ctx, query)
	if err != nil {
		return "", err
	}
	content, err := source.Open(ctx, query, identity)
	if err != nil {
		return "", err
	}
	defer content.Close() //nolint:errcheck // It only drops connections.
	for {
		err := readLayer(ctx, content, content.Layers[0])
		if !errors.Is(err, image.ErrCorrupt) || !content.Reject(content.Layers[0], err) {
			return identity.Digest, err
		}
	}
}

func readLayer(ctx context.Context, content *image.Content, layer image.Layer) error {
	stream := must(content.OpenLayer(ctx, layer))
	defer stream.Close()
	actual, err := digest.FromReader(stream)
	if err == nil && actual != layer.Digest {
		err = image.Errorf(image.ErrCorrupt, "got the layer %s, want %s", actual, layer.Digest)
	}
	return err
}

// warningsOf collects what the query is warned of.
func warningsOf(query *image.Query) *strings.Builder {
	var warnings strings.Builder
	query.Warn = func(text string) { fmt.Fprintln(&warnings, text) }
	return &warnings
}

func wantImage(t *testing.T, source *Source, query image.Query, want *store) {
	t.Helper()
	if got, err := fetch(t.Context(), source, query); err != nil || got != want.digest {
		t.Fatalf("got %s, %v; want %s", got, err, want.digest)
	}
}

func wantFailure(t *testing.T, source *Source, query image.Query, kind error, words string) string {
	t.Helper()
	_, err := fetch(t.Context(), source, query)
	if err == nil || kind != nil && !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v; want %v that says %q", err, kind, words)
	}
	return err.Error()
}

var writeFile, check = testkit.WriteFile, testkit.Check

func must[T any](value T, err error) T { return testkit.Must(value, err) }
