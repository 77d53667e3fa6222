package registry

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/image"
)

func (s *site) manifestGets() (count int) {
	for _, r := range s.requests("manifests") {
		if r.Method == http.MethodGet {
			count++
		}
	}
	return count
}

func TestNoManifestIsFetchedTwice(t *testing.T) {
	images, dir := newStore(t), t.TempDir()
	site := serve(t, images, nil)
	restarted := func() *Source {
		source := newSource()
		source.Manifests.Dir = dir
		return source
	}
	wantGets := func(want int) {
		t.Helper()
		if got := site.manifestGets(); got != want {
			t.Fatalf("got %d GETs of a manifest, want %d", got, want)
		}
	}
	tag, pinned := queryFor(site.host()+"/tools:v1"), queryFor(site.host()+"/tools@"+images.digest.String())
	for _, query := range []image.Query{tag, tag, pinned} {
		wantImage(t, restarted(), query, images)
	}
	wantGets(1)

	// What the host has does not stand in for a repository that lacks it.
	wantFailure(t, restarted(), queryFor(site.host()+"/other@"+images.digest.String()), image.ErrNotFound, "404")
	wantGets(2)

	inRuntime := newSource()
	inRuntime.Manifests.Elsewhere = func(ctx context.Context, d digest.Digest) []byte { return restarted().Manifests.Find(ctx, d) }
	wantImage(t, inRuntime, tag, images)
	known := tag
	known.Known = new(must(restarted().Resolve(t.Context(), tag)))
	wantImage(t, newSource(), known, images)
	wantGets(2)

	check(t, os.Truncate(restarted().Manifests.path(images.digest), 10))
	wantImage(t, restarted(), tag, images)
	wantImage(t, restarted(), tag, images)
	wantGets(3)

	images.push(t, "tools:v1")
	wantImage(t, restarted(), known, images)
	wantGets(4)
}

func TestKeptManifestsAreBounded(t *testing.T) {
	manifests := Manifests{Dir: t.TempDir()}
	for i := range maxKeptManifests {
		writeFile(t, "", manifests.Dir, fmt.Sprint(i))
	}
	manifests.Keep(digest.FromString("new"), []byte("new"))
	if got := len(must(os.ReadDir(manifests.Dir))); got != maxKeptManifests {
		t.Errorf("got %d files", got)
	}
}
