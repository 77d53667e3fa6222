package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"saltbridge/saltbridge/image"
)

func TestPassingFailuresAreRetried(t *testing.T) {
	images := newStore(t)
	hangUp := func(http.ResponseWriter, *http.Request, int) bool { panic(http.ErrAbortHandler) }
	for name, failing := range map[string]fault{"429": answer(429), "500": answer(500), "503": answer(503), "408": answer(408), "hang-up": hangUp} {
		t.Run(name, func(t *testing.T) {
			site := serve(t, images, func(w http.ResponseWriter, r *http.Request, n int) bool { return n < 3 && failing(w, r, n) })
			wantImage(t, newSource(), queryFor(site.host()+"/tools:v1"), images)
		})
	}
}

func TestRetriesEnd(t *testing.T) {
	site := serve(t, nil, answer(503))
	wantFailure(t, newSource(), queryFor(site.host()+"/tools:v1"), image.ErrUnavailable, "503 Service Unavailable; gave up after 4 attempts")
	if got := len(site.requests("")); got != 8 {
		t.Errorf("got %d requests, want a HEAD and a GET for each attempt", got)
	}
}

func TestFinalAnswersAreNotRetried(t *testing.T) {
	for code, kind := range map[int]error{404: image.ErrNotFound, 401: image.ErrDenied, 403: image.ErrDenied, 400: image.ErrUnavailable} {
		site := serve(t, nil, answer(code))
		wantFailure(t, newSource(), queryFor(site.host()+"/tools:v1"), kind, site.host())
		if got := len(site.requests("")); got > 2 {
			t.Errorf("%d: got %d requests, want one HEAD and one GET at most", code, got)
		}
	}
}

func TestRetryAfterIsObeyed(t *testing.T) {
	images := newStore(t)
	site := serve(t, images, func(w http.ResponseWriter, r *http.Request, n int) bool {
		return n == 0 && strings.Contains(r.URL.Path, "manifests") && answer(429, "Retry-After", "1")(w, r, n)
	})
	start := time.Now()
	wantImage(t, newSource(), queryFor(site.host()+"/tools:v1"), images)
	if waited := time.Since(start); waited < time.Second {
		t.Errorf("waited %v, want a second or more", waited)
	}
}

func TestRetryAfterPastTheDeadlineFailsAtOnce(t *testing.T) {
	site := serve(t, nil, answer(429, "Date", "Mon, 01 Jan 2001 00:00:00 GMT", "Retry-After", "Mon, 01 Jan 2001 06:00:00 GMT"))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := fetch(ctx, newSource(), queryFor(site.host()+"/tools:v1"))
	if !errors.Is(err, image.ErrUnavailable) || !strings.Contains(err.Error(), "pause of 6h") {
		t.Errorf("got %v", err)
	}
}

// partly serves only the first part of each answer for a layer, and then calls end.
func partly(images *store, ranges bool, part func(n int) int, end func(*http.Request)) fault {
	return func(w http.ResponseWriter, r *http.Request, n int) bool {
		whole := httptest.NewRecorder()
		images.ServeHTTP(whole, httptest.NewRequest(http.MethodGet, r.URL.Path, nil))
		body, from := whole.Body.Bytes(), 0
		if len(body) < 50_000 {
			return false
		}
		status := http.StatusOK
		if _, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from); err == nil && ranges {
			w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, len(body)-1, len(body)))
			status, body = http.StatusPartialContent, body[from:]
		}
		w.Header().Set("Content-Length", fmt.Sprint(len(body)))
		w.WriteHeader(status)
		sent, _ := w.Write(body[:min(part(n), len(body))])
		w.(http.Flusher).Flush()
		if sent < len(body) {
			end(r)
		}
		return true
	}
}

func breakOff(*http.Request) { panic(http.ErrAbortHandler) }
func stall(r *http.Request)  { <-r.Context().Done() }

func TestDownloadsResume(t *testing.T) {
	images := newStore(t)
	for name, f := range map[string]fault{
		"broken more often than there are retries": partly(images, true, func(int) int { return 10_000 }, breakOff),
		"Range is ignored":                         partly(images, false, func(n int) int { return (n + 1) * 40_000 }, breakOff),
		"stalled":                                  partly(images, true, func(int) int { return 60_000 }, stall),
	} {
		t.Run(name, func(t *testing.T) {
			site, source := serve(t, images, f), newSource()
			source.StallTimeout = 500 * time.Millisecond
			wantImage(t, source, queryFor(site.host()+"/tools:v1"), images)
			if blobs := site.requests("blobs"); blobs[len(blobs)-1].Header.Get("Range") == "" {
				t.Error("the last request did not resume")
			}
		})
	}
}

func TestDownloadsWithoutProgressFail(t *testing.T) {
	images := newStore(t)
	for words, end := range map[string]func(*http.Request){"it closed the connection": breakOff, "it stalled for 500ms": stall} {
		site, source := serve(t, images, partly(images, false, func(int) int { return 1000 }, end)), newSource()
		source.Retries, source.StallTimeout = 1, 500*time.Millisecond
		wantFailure(t, source, queryFor(site.host()+"/tools:v1"), image.ErrUnavailable, words)
	}
}

func TestASlowReaderIsNoStall(t *testing.T) {
	images, source := newStore(t), newSource()
	site := serve(t, images, nil)
	source.StallTimeout = 500 * time.Millisecond
	query := queryFor(site.host() + "/tools:v1")
	layer := must(source.Resolve(t.Context(), query)).Layers[0]
	stream := must(must(source.Repository(query)).OpenLayer(t.Context(), layer))
	defer stream.Close()
	must(stream.Read(make([]byte, 1)))
	time.Sleep(2 * source.StallTimeout)
	must(io.Copy(io.Discard, stream))
	for _, r := range site.requests(layer.Digest.String()) {
		if r.Header.Get("Range") != "" {
			t.Error("the download was resumed")
		}
	}
}

func TestADeadlineNamesTheServer(t *testing.T) {
	site := serve(t, nil, func(_ http.ResponseWriter, r *http.Request, _ int) bool { stall(r); return true })
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := fetch(ctx, newSource(), queryFor(site.host()+"/tools:v1"))
	if !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, image.ErrUnavailable) || !strings.Contains(err.Error(), site.host()) {
		t.Errorf("got %v", err)
	}
}

func TestWrongContentIsRefused(t *testing.T) {
	images := newStore(t)
	sends := func(part, text string) string {
		return serve(t, images, func(w http.ResponseWriter, r *http.Request, _ int) bool {
			return strings.Contains(r.URL.Path, part) && must(io.WriteString(w, text)) > 0
		}).host()
	}
	wantFailure(t, newSource(), queryFor(sends("manifests", "<html>")+"/tools:v1"), image.ErrCorrupt, "not a manifest")
	wantFailure(t, newSource(), queryFor(sends("manifests", `{"schemaVersion":2}`)+"/tools@"+images.digest.String()), image.ErrCorrupt, "want "+images.digest.String())
	wantFailure(t, newSource(), queryFor(sends("manifests", strings.Repeat(" ", image.MaxManifestBytes+1))+"/tools:v1"), image.ErrLimit, "more than")
	wantFailure(t, newSource(), queryFor(sends("blobs", "{}")+"/tools:v1"), image.ErrCorrupt, "has 2 bytes")
}

func TestAnUnmovedTagTakesOneHeadRequest(t *testing.T) {
	images, source := newStore(t), newSource()
	site := serve(t, images, nil)
	query := queryFor(site.host() + "/tools:v1")
	source.Manifests.Dir = t.TempDir()
	wantImage(t, source, query, images)
	before := len(site.requests(""))
	must(source.Resolve(t.Context(), query))
	if later := site.requests("")[before:]; len(later) != 1 || later[0].Method != http.MethodHead {
		t.Errorf("got %d requests, want one HEAD", len(later))
	}
	images.push(t, "tools:v1")
	wantImage(t, source, query, images)
}

func TestOpenGivesOnlyTheImageAskedFor(t *testing.T) {
	images, source := newStore(t), newSource()
	query := queryFor(serve(t, images, nil).host() + "/tools:v1")
	first := must(source.Resolve(t.Context(), query))
	images.push(t, "tools:v1")
	if content := must(source.Open(t.Context(), query, image.Identity{Digest: first.Digest, ID: first.ID})); content.Layers[0] != first.Layers[0] {
		t.Errorf("got the layer %v, want %v", content.Layers[0], first.Layers[0])
	}
	if _, err := source.Open(t.Context(), query, image.Identity{Digest: first.ID, ID: first.ID}); !errors.Is(err, image.ErrNotFound) {
		t.Errorf("got %v for an image without a digest whose tag has moved", err)
	}
}
