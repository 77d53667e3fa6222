package store

import (
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync"
	"testing"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/layout"
)

// gzippedSave has count layers, each with one file in /d.
func gzippedSave(count int) (archive []byte, plainSize int) {
	var members layer
	var tars [][]byte
	var names []string
	for i := range count {
		data, name := layer{file(fmt.Sprint("d/", i), strings.Repeat("x", 10_000))}.Tar(), fmt.Sprint(i, "/layer.tar")
		members, tars, names = append(members, file(name, string(data))), append(tars, data), append(names, name)
	}
	manifest := must(json.Marshal([]map[string]any{{"Config": "config.json", "Layers": names}}))
	data := append(members, file("config.json", string(configFor("linux/amd64", tars...))), file("manifest.json", string(manifest))).Tar()
	return gzipped(data), len(data)
}

// countInflated adds up what all passes over an archive report.
func countInflated(query *image.Query) *int64 {
	var mutex sync.Mutex
	var total, last int64
	query.Progress = func(p image.Progress) {
		mutex.Lock()
		defer mutex.Unlock()
		if strings.HasPrefix(p.Message, "decompressing") {
			if p.Done < last {
				last = 0
			}
			total, last = total+p.Done-last, p.Done
		}
	}
	return &total
}

func TestACompressedArchiveIsInflatedAFewTimesHoweverManyLayersItHas(t *testing.T) {
	for _, count := range []int{12, 120} {
		data, size := gzippedSave(count)
		request := requestFor(archiveOf(t, data))
		request.TempDir = t.TempDir()
		expectPasses := func(what string, inflated *int64) {
			if passes := float64(*inflated) / float64(size); passes < 1 || passes > 4 {
				t.Errorf("%s of %d layers inflated the archive %.1f times", what, count, passes)
			}
		}

		inflated := countInflated(&request.Query)
		got := must(take(t.Context(), newStore(t, image.Sources{}), request, from("/d")))
		if files := strings.Count(got, "=x"); files != count {
			t.Errorf("got %d files, want %d", files, count)
		}
		expectPasses("a folder", inflated)

		inflated = countInflated(&request.Query)
		portable := must(layout.OpenPortable(t.Context(), request.Query))
		for _, layer := range must(layout.SourceOf(request.Reference).Resolve(t.Context(), request.Query)).Layers {
			stream := must(portable.OpenLayer(t.Context(), layer))
			if data := must(io.ReadAll(stream)); layer.Digest.Algorithm().FromBytes(data) != layer.Digest {
				t.Errorf("%s has other content", layer.Digest)
			}
			check(stream.Close())
		}
		check(portable.Close())
		expectPasses("a copy", inflated)
	}
}

// doubling has two links from each level's folder to the next.
func doubling(levels int) layer {
	entries := layer{file(fmt.Sprint("l", levels, "/leaf"), "x")}
	for i := range levels {
		next := fmt.Sprint("../l", i+1)
		entries = append(entries, soft(fmt.Sprint("l", i, "/a"), next), soft(fmt.Sprint("l", i, "/b"), next))
	}
	return entries
}

var leaves = image.Selection{Sources: []string{"/l0"}, Include: []string{"**/leaf"}}

func TestDoublingLinksCostTheSameForEachEntry(t *testing.T) {
	for _, sources := range []func(layer) image.Sources{
		func(l layer) image.Sources { return image.Sources{Registry: serving(l)} },
		func(l layer) image.Sources { return image.Sources{Docker: unpacked(l)} },
	} {
		allocated := func(levels int) uint64 {
			store := newStore(t, sources(doubling(levels)))
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			tree := must(selectTree(t.Context(), store, anyImage, leaves))
			runtime.ReadMemStats(&after)
			tree.Close()
			if files, _ := tree.Totals(); files != 1<<levels {
				t.Fatalf("got %d files from %d levels", files, levels)
			}
			return after.Mallocs - before.Mallocs
		}
		if few, many := allocated(8), allocated(11); many > 10*few {
			t.Errorf("eight times the entries took %d allocations, against %d", many, few)
		}
	}
}

func TestDoublingLinksEndAtTheLimit(t *testing.T) {
	store := newStore(t, image.Sources{Registry: serving(doubling(35))})
	store.limits.Entries = 20_000
	expectError(t, store, anyImage, leaves, image.ErrLimit, "exclude the links")
}

func TestDoublingLinksAreRefusedLongBeforeTheLimitOnEntries(t *testing.T) {
	store := newStore(t, image.Sources{Registry: serving(doubling(35))})
	store.limits.Entries = image.DefaultLimits.Entries / 5
	expectError(t, store, anyImage, leaves, image.ErrLimit, "repeat more entries than the limit of 500000")
}
