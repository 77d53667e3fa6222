package registry

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"saltbridge/saltbridge/image"
)

// altering passes each GET's body through change, and keeps the headers.
func altering(images *store, change func(path string, body []byte) []byte) fault {
	return func(w http.ResponseWriter, r *http.Request, _ int) bool {
		whole := httptest.NewRecorder()
		images.ServeHTTP(whole, httptest.NewRequest(r.Method, r.URL.Path, nil))
		maps.Copy(w.Header(), whole.Header())
		w.Header().Del("Content-Length")
		if r.Method == http.MethodGet {
			body := change(r.URL.Path, bytes.Clone(whole.Body.Bytes()))
			w.Header().Set("Content-Length", fmt.Sprint(len(body)))
			must(w.Write(body))
		}
		return true
	}
}

func isLayer(body []byte) bool { return len(body) > 50_000 }

func TestDamageSendsUsToTheNextServer(t *testing.T) {
	images := newStore(t)
	for name, change := range map[string]func(string, []byte) []byte{
		"a layer's byte": func(_ string, body []byte) []byte {
			if isLayer(body) {
				body[len(body)/2] ^= 1
			}
			return body
		},
		"a short layer": func(_ string, body []byte) []byte { return body[:min(len(body), 50_000)] },
		"the configuration": func(_ string, body []byte) []byte {
			return bytes.Replace(body, []byte(`"rootfs"`), []byte(`"rootFS"`), 1)
		},
		"the manifest": func(_ string, body []byte) []byte {
			return bytes.Replace(body, []byte(`"layers"`), []byte(`"layerz"`), 1)
		},
		"a web page for the manifest": func(path string, body []byte) []byte {
			if strings.Contains(path, "manifests") {
				return []byte("<html>")
			}
			return body
		},
	} {
		for _, reference := range []string{"/tools:v1", "/tools@" + images.digest.String()} {
			t.Run(name, func(t *testing.T) {
				bad, worse := serve(t, images, altering(images, change)), serve(t, images, altering(images, change))
				origin, source := serve(t, images, nil), newSource()
				source.Hosts[origin.host()] = Host{Mirrors: []string{bad.URL, worse.URL}}
				query := queryFor(origin.host() + reference)
				warnings := warningsOf(&query)
				wantImage(t, source, query, images)
				if text := warnings.String(); !strings.Contains(text, bad.host()) || !strings.Contains(text, worse.host()) || strings.Contains(text, origin.host()) {
					t.Errorf("want both mirrors named, got %q", text)
				}

				source.Hosts[worse.host()] = Host{Mirrors: []string{bad.URL}}
				if text := wantFailure(t, source, queryFor(worse.host()+reference), image.ErrCorrupt, bad.host()); !strings.Contains(text, worse.host()) {
					t.Errorf("want both servers named, got %q", text)
				}
			})
		}
	}
}

func TestABlobIsStartedAgainWhereItCannotBeResumed(t *testing.T) {
	images := newStore(t)
	resumeWith := func(from int, content byte) fault {
		return func(w http.ResponseWriter, _ *http.Request, _ int) bool {
			w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-/*", from))
			w.WriteHeader(http.StatusPartialContent)
			_, _ = w.Write(bytes.Repeat([]byte{content}, 200_000))
			return true
		}
	}
	for name, onRange := range map[string]fault{
		"416": answer(416), "400": answer(400), "501": answer(501), "the wrong place": resumeWith(5, 0), "the wrong bytes": resumeWith(60_000, 1),
	} {
		t.Run(name, func(t *testing.T) {
			breaksOnce := partly(images, false, func(n int) int { return 60_000 + n<<20 }, breakOff)
			site := serve(t, images, func(w http.ResponseWriter, r *http.Request, n int) bool {
				if r.Header.Get("Range") != "" {
					return onRange(w, r, n)
				}
				return breaksOnce(w, r, n)
			})
			wantImage(t, newSource(), queryFor(site.host()+"/tools:v1"), images)
			blobs := site.requests("blobs")
			if blobs[len(blobs)-2].Header.Get("Range") == "" || blobs[len(blobs)-1].Header.Get("Range") != "" {
				t.Error("want a request for a range, and then one for the whole")
			}
		})
	}
}
