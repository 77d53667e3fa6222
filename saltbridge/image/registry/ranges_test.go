package registry

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/ranges"
)

var large = sync.OnceValue(func() []byte {
	data := make([]byte, 12*ranges.PartSize+99)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	return data
})

// farAway serves the large file for any path. The start of a whole answer is
// slow enough to make ranges worth trying.
var farAway = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Range") == "" {
		w = &slowStart{ResponseWriter: w}
	}
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(large()))
})

type slowStart struct {
	http.ResponseWriter
	sent int
}

func (s *slowStart) Write(p []byte) (int, error) {
	if s.sent += len(p); s.sent < 4*ranges.PartSize {
		time.Sleep(5 * time.Millisecond)
	}
	return s.ResponseWriter.Write(p)
}

// partAsked tells a part from a stream that resumes, which names no end.
func partAsked(r *http.Request) (from, to int, isPart bool) {
	_, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &from, &to)
	return from, to, err == nil
}

func onParts(f fault) fault {
	return func(w http.ResponseWriter, r *http.Request, n int) bool {
		_, _, isPart := partAsked(r)
		return isPart && f(w, r, n)
	}
}

func (s *site) count() (parts, streams int) {
	for _, r := range s.requests("") {
		if _, _, isPart := partAsked(r); isPart {
			parts++
		} else {
			streams++
		}
	}
	return parts, streams
}

func wantLargeLayer(t *testing.T, from *site) {
	t.Helper()
	layer := image.Layer{Digest: digest.FromBytes(large()), Size: int64(len(large()))}
	query := queryFor(from.host() + "/tools:v1")
	warnings := warningsOf(&query)
	repository := must(newSource().Repository(query))
	for {
		err := readLayer(t.Context(), &image.Content{OpenLayer: repository.OpenLayer}, layer)
		if !errors.Is(err, image.ErrCorrupt) || !repository.Reject(layer, err) {
			if check(t, err); warnings.Len() > 0 {
				t.Errorf("got the warnings %q", warnings)
			}
			return
		}
	}
}

// sendPart answers for a part with what change makes of its place and bytes.
func sendPart(change func(from int, data []byte) (int, []byte)) fault {
	return func(w http.ResponseWriter, r *http.Request, _ int) bool {
		from, to, _ := partAsked(r)
		from, data := change(from, large()[from:to+1])
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, from+len(data)-1, len(large())))
		w.WriteHeader(http.StatusPartialContent)
		_, _ = w.Write(data)
		return true
	}
}

var wrongBytes = sendPart(func(from int, data []byte) (int, []byte) { return from, large()[:len(data)] })

func TestALayerIsRightWhateverBecomesOfRanges(t *testing.T) {
	for name, test := range map[string]struct {
		onPart    fault
		downloads int
	}{
		"served": {func(http.ResponseWriter, *http.Request, int) bool { return false }, 1},
		"ignored": {func(w http.ResponseWriter, _ *http.Request, _ int) bool {
			_, _ = w.Write(large())
			return true
		}, 1},
		"416":             {answer(416), 1},
		"429":             {answer(429), 1},
		"hung up on":      {func(http.ResponseWriter, *http.Request, int) bool { panic(http.ErrAbortHandler) }, 1},
		"the wrong place": {sendPart(func(_ int, data []byte) (int, []byte) { return 0, large()[:len(data)] }), 1},
		"too short":       {sendPart(func(from int, data []byte) (int, []byte) { return from, data[:1000] }), 1},
		"the wrong bytes": {wrongBytes, 2},
	} {
		t.Run(name, func(t *testing.T) {
			site := serve(t, farAway, onParts(test.onPart))
			wantLargeLayer(t, site)
			if parts, streams := site.count(); parts == 0 || parts > 2*ranges.MaxPartsPerFile || streams != test.downloads {
				t.Errorf("got %d parts and %d streams, want %d streams", parts, streams, test.downloads)
			}
		})
	}
}

func TestNoRangeIsAskedOfAServerThatOffersNone(t *testing.T) {
	site := serve(t, nil, func(w http.ResponseWriter, _ *http.Request, _ int) bool {
		_, _ = io.Copy(&slowStart{ResponseWriter: w}, io.LimitReader(bytes.NewReader(large()), int64(len(large()))))
		return true
	})
	wantLargeLayer(t, site)
	if parts, _ := site.count(); parts != 0 {
		t.Errorf("got %d parts", parts)
	}
}

func TestRangesGoStraightToTheStoreUntilItsAddressExpires(t *testing.T) {
	bucket := serve(t, farAway, func(w http.ResponseWriter, r *http.Request, n int) bool {
		from, _, _ := partAsked(r)
		return r.URL.RawQuery == "signature=0" && from > 9*ranges.PartSize && answer(403)(w, r, n)
	})
	var signed atomic.Int32
	front := serve(t, nil, func(w http.ResponseWriter, r *http.Request, n int) bool {
		return answer(307, "Location", fmt.Sprintf("%s/blob?signature=%d", bucket.URL, signed.Add(1)-1))(w, r, n)
	})
	address := must(url.Parse("http://user:planted@" + front.host() + "/file"))
	check(t, newSource().Download(t.Context(), address, nil, checkLarge))
	if parts, streams := front.count(); parts != 0 || streams != 2 {
		t.Errorf("the front got %d parts and %d streams, want two streams", parts, streams)
	}
	if _, password, _ := front.requests("")[0].BasicAuth(); password != "planted" {
		t.Error("the front got no login")
	}
	for _, r := range bucket.requests("") {
		if r.Header.Get("Authorization") != "" {
			t.Fatal("the store got the login")
		}
	}
}

func TestAPauseThatARangeIsToldOfIsKept(t *testing.T) {
	var limited, resumed atomic.Pointer[time.Time]
	site := serve(t, farAway, func(w http.ResponseWriter, r *http.Request, n int) bool {
		from, _, isPart := partAsked(r)
		if !isPart && n > 0 {
			resumed.CompareAndSwap(nil, new(time.Now()))
		}
		return isPart && from > 9*ranges.PartSize && limited.CompareAndSwap(nil, new(time.Now())) && answer(429, "Retry-After", "2")(w, r, n)
	})
	wantLargeLayer(t, site)
	if resumed.Load() == nil || resumed.Load().Sub(*limited.Load()) < 2*time.Second {
		t.Errorf("limited at %v, and resumed at %v", limited.Load(), resumed.Load())
	}
}

func checkLarge(content io.Reader, _ int64) error {
	got, err := io.ReadAll(content)
	if err == nil && !bytes.Equal(got, large()) {
		err = image.Errorf(image.ErrCorrupt, "wrong content")
	}
	return err
}

func TestAnAddressIsDownloaded(t *testing.T) {
	unsized := func(breakAt int) fault {
		return func(w http.ResponseWriter, r *http.Request, n int) bool {
			if n > 0 {
				return false
			}
			if must(w.Write(large()[:breakAt])); breakAt < len(large()) {
				breakOff(r)
			}
			return true
		}
	}
	for name, f := range map[string]fault{
		"wrong ranges":            onParts(wrongBytes),
		"no size":                 unsized(len(large())),
		"no size, and broken off": unsized(100_000),
		"a size only at the second try": func(w http.ResponseWriter, r *http.Request, n int) bool {
			if n == 0 {
				check(t, http.NewResponseController(w).Flush())
				breakOff(r)
			}
			return false
		},
		"busy at first": func(w http.ResponseWriter, r *http.Request, n int) bool { return n < 2 && answer(503)(w, r, n) },
	} {
		t.Run(name, func(t *testing.T) {
			check(t, newSource().Download(t.Context(), must(url.Parse(serve(t, farAway, f).URL)), nil, checkLarge))
		})
	}
}

func TestAnAddressThatFailsShowsNoSecret(t *testing.T) {
	for status, kind := range map[int]error{200: image.ErrCorrupt, 401: image.ErrDenied, 404: image.ErrNotFound, 500: image.ErrUnavailable} {
		site := serve(t, nil, answer(status))
		address := must(url.Parse("http://planted:planted@" + site.host() + "/planted?planted"))
		var said strings.Builder
		err := newSource().Download(t.Context(), address, func(p image.Progress) { said.WriteString(p.Message) }, checkLarge)
		if !errors.Is(err, kind) || strings.Contains(err.Error()+said.String(), "planted") {
			t.Errorf("%d: got %v after %q", status, err, said.String())
		}
	}
}

func TestOneCallConnectsOnce(t *testing.T) {
	images := newStore(t)
	site := serve(t, images, nil)
	query := queryFor(site.host() + "/tools@" + images.digest.String())
	query.Sessions = new(sync.Map)
	wantImage(t, newSource(), query, images)
	requests := site.requests("")
	if len(requests) != 3 || requests[0].RemoteAddr != requests[2].RemoteAddr {
		t.Errorf("got %d requests, want the manifest, configuration and layer on one connection", len(requests))
	}
}
