package store

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
)

func TestADamagedFormatFileIsWrittenAgain(t *testing.T) {
	registry := serving(version("1"))
	store := newStore(t, image.Sources{Registry: registry})
	expect(t, store, anyImage, from("/v"), "1")
	registry.err = image.Errorf(image.ErrUnavailable, "gone")
	path := filepath.Join(store.cache.Dir, formatName)
	whole := string(must(os.ReadFile(path)))
	for _, text := range []string{"", whole[:5], "\x00\x00\x00", "null"} {
		check(os.WriteFile(path, []byte(text), 0o600))
		if pruned := prune(t, store, cache.PruneOptions{DryRun: true}); pruned.Items == 0 {
			t.Errorf("%q: prune saw nothing", text)
		}
		check(store.Prepare())
		if got := string(must(os.ReadFile(path))); got != whole {
			t.Errorf("%q became %q", text, got)
		}
		expect(t, store, anyImage, from("/v"), "1")
	}
}

// Each file is cut while those that would hide its loss are gone.
func TestEveryTruncationOfTheCacheHeals(t *testing.T) {
	const want = "a=1 b=2 link->a"
	for damaged, gone := range map[string][]string{
		cache.TreesDir: nil, cache.FilesDir: nil, cache.IndexesDir: {cache.TreesDir}, cache.BlobsDir: {cache.FilesDir}, cache.TableDir: nil,
	} {
		registry := serving(layer{file("a", "1"), file("b", "2"), soft("link", "a")})
		store := newStore(t, image.Sources{Registry: registry})
		pinned := requestFor("registry.example/tool@" + registry.identity.Digest.String())
		expect(t, store, pinned, from("/"), want)
		for _, name := range namesIn(store, damaged) {
			if strings.HasSuffix(name, stampEnding) {
				continue
			}
			whole := must(os.ReadFile(name))
			for size := range len(whole) {
				for _, other := range namesIn(store, gone...) {
					check(os.Remove(other))
				}
				check(os.WriteFile(name, whole[:size], 0o600))
				expect(t, store, pinned, from("/"), want)
			}
		}
	}
}
