package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
)

func threeLayers() *fakeSource {
	return serving(layer{file("base", "0")}, layer{file("a", "1"), file("b", "2"), soft("link", "a")}, layer{file("top", "3")})
}

func prune(t *testing.T, store *Store, options cache.PruneOptions) cache.Pruned {
	return must(Prune(t.Context(), store.cache.Dir, options))
}

func TestLayersAreReadFromTheTopAndOnce(t *testing.T) {
	source := threeLayers()
	store := newStore(t, image.Sources{Registry: source})
	expect(t, store, anyImage, from("/top"), "3")
	expectAsked(t, source, "resolve layer2")
	expect(t, store, anyImage, from("/link"), "1")
	expect(t, store, anyImage, from("/b"), "2")
	expectAsked(t, source, "layer1")
	source.err = image.Errorf(image.ErrUnavailable, "gone")
	expect(t, store, anyImage, from("/a"), "1")
}

func TestOnePassServesExpectedSelections(t *testing.T) {
	store := newStore(t, image.Sources{Registry: serving(layer{soft("bin", "usr/bin"), file("usr/bin/a", "1"), file("b", "2"), file("c", "3")})})
	resolved := must(store.Resolve(t.Context(), anyImage))
	resolved.Expect(from("/bin/a"), from("/b"))
	must(resolved.Select(t.Context(), from("/b"))).Close()
	if names := namesIn(store, cache.FilesDir); len(names) != 4 {
		t.Fatalf("want two files and their stamps, got %v", names)
	}
}

func TestStoresOnOneDirectoryShareDownloads(t *testing.T) {
	source := threeLayers()
	dir := storeDir(t)
	var group sync.WaitGroup
	for i := range 12 {
		group.Go(func() {
			store := must(Open(Options{Dir: dir, CacheLimit: 1 << 20, Sources: image.Sources{Registry: source}}))
			if got, err := take(t.Context(), store, anyImage, from([]string{"/a", "/b"}[i%2])); got != fmt.Sprint(1+i%2) {
				t.Error(got, err)
			}
		})
	}
	group.Wait()
	if asked := strings.ReplaceAll(source.took(), "resolve ", ""); strings.TrimSuffix(asked, " resolve") != "layer2 layer1" {
		t.Fatal(asked)
	}
}

func snapshot(dir string) (state string) {
	check(filepath.WalkDir(dir, func(p string, e fs.DirEntry, err error) error {
		state += fmt.Sprintln(p, cache.Stamp(must(e.Info())))
		return err
	}))
	return state
}

func TestRepeatedSelectionNeedsNothingEvenAfterPrune(t *testing.T) {
	source := threeLayers()
	store := newStore(t, image.Sources{Registry: source})
	expect(t, store, anyImage, from("/a"), "1")
	prune(t, store, cache.PruneOptions{})
	if left := namesIn(store, cache.BlobsDir, cache.IndexesDir, cache.FilesDir, cache.ScratchDir); left != nil {
		t.Fatal(left)
	}
	source.took()
	before := snapshot(store.cache.Dir)
	must(selectTree(t.Context(), store, anyImage, from("a/"))).Close()
	expectAsked(t, source, "")
	if after := snapshot(store.cache.Dir); after != before {
		t.Fatalf("it wrote:\n%s\n%s", before, after)
	}
	expect(t, store, anyImage, from("/a"), "1")
	expectAsked(t, source, "layer2 layer1")
}

func TestNothingFromABadLayerIsKept(t *testing.T) {
	good := layer{file("a", "right")}.Tar()
	broken := errors.New("connection reset")
	for name, c := range map[string]struct {
		stream io.Reader
		kind   error
		text   string
	}{
		"other content":  {bytes.NewReader(layer{file("a", "wrong")}.Tar()), image.ErrCorrupt, "want sha256:"},
		"last byte":      {bytes.NewReader(append(bytes.Clone(good[:len(good)-1]), 1)), image.ErrCorrupt, ""},
		"short":          {bytes.NewReader(good[:1024]), image.ErrCorrupt, "got 1024 bytes, want 2048"},
		"long":           {bytes.NewReader(append(bytes.Clone(good), 0)), image.ErrCorrupt, "want 2048"},
		"not tar":        {bytes.NewReader(bytes.Repeat([]byte("x"), len(good))), image.ErrCorrupt, "not a whole tar"},
		"broken":         {io.MultiReader(bytes.NewReader(good[:515]), iotest.ErrReader(broken)), broken, "reset"},
		"broken, as EOF": {io.MultiReader(bytes.NewReader(good[:1024]), iotest.ErrReader(image.Errorf(image.ErrUnavailable, "lost: %w", io.EOF))), image.ErrUnavailable, "lost"},
	} {
		t.Run(name, func(t *testing.T) {
			source := servingBlobs(good)
			source.wrap = func(context.Context, io.Reader) io.Reader { return c.stream }
			store := newStore(t, image.Sources{Registry: source})
			expectError(t, store, anyImage, from("/a"), c.kind, c.text)
			if left := namesIn(store, cache.BlobsDir, cache.IndexesDir, cache.FilesDir, cache.TreesDir, cache.ScratchDir); left != nil {
				t.Fatal(left)
			}
			source.wrap = nil
			expect(t, store, anyImage, from("/a"), "right")
		})
	}
}

func TestDamageToTheCacheIsRepaired(t *testing.T) {
	for _, dirs := range [][]string{{cache.FilesDir}, {cache.FilesDir, cache.BlobsDir}, {cache.TreesDir, cache.IndexesDir}, {cache.FilesDir, cache.BlobsDir, cache.TreesDir, cache.IndexesDir}} {
		store := newStore(t, image.Sources{Registry: threeLayers()})
		expect(t, store, anyImage, from("/a"), "1")
		for _, name := range namesIn(store, dirs...) {
			if !strings.HasSuffix(name, stampEnding) {
				data := must(os.ReadFile(name))
				data[len(data)/2] ^= 0x55
				// Until the clock ticks, an edit can leave the ctime as it was.
				for old := cache.Stamp(must(os.Stat(name))); cache.Stamp(must(os.Stat(name))) == old; {
					check(os.WriteFile(name, data, 0o600))
				}
			}
		}
		expect(t, store, anyImage, from("/a"), "1")
	}
}

type stalled struct {
	ctx     context.Context
	reached chan struct{}
}

func (s stalled) Read([]byte) (int, error) {
	close(s.reached)
	<-s.ctx.Done()
	return 0, s.ctx.Err()
}

func TestAStalledDownloadHoldsNobodyPastTheirDeadline(t *testing.T) {
	source, reached := threeLayers(), make(chan struct{})
	source.wrap = func(ctx context.Context, _ io.Reader) io.Reader { return stalled{ctx, reached} }
	store := newStore(t, image.Sources{Registry: source})
	first, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { _, err := take(first, store, anyImage, from("/top")); ended <- err }()
	<-reached

	prune(t, store, cache.PruneOptions{})
	if len(namesIn(store, cache.ScratchDir)) != 1 {
		t.Error("prune took a running call's scratch directory")
	}
	second, stop := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer stop()
	if _, err := take(second, store, anyImage, from("/top")); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) || errors.Is(err, image.ErrCorrupt) || namesIn(store, cache.ScratchDir) != nil {
		t.Error(err, namesIn(store, cache.ScratchDir))
	}
	source.wrap = nil
	expect(t, store, anyImage, from("/top"), "3")
}

func TestFilesInUseAreNotEvicted(t *testing.T) {
	// Past 1,024 files, a lease takes one lock for all.
	for _, count := range []int{1, 1025} {
		var files layer
		for i := range count {
			files = append(files, file(fmt.Sprint(i), fmt.Sprint(i)))
		}
		store := newStore(t, image.Sources{Registry: serving(files)})
		store.cache.Limit = 0
		tree := must(selectTree(t.Context(), store, anyImage, from("/")))
		check(tree.Fetch(t.Context()))
		_, bytes := tree.Totals()
		if pruned := prune(t, store, cache.PruneOptions{}); pruned.InUse < bytes {
			t.Fatalf("%+v", pruned)
		}
		for _, e := range tree.Entries[1:] {
			if contentOf(tree, e) != e.Path {
				t.Fatal(e)
			}
		}
		tree.Close()
		if left := namesIn(store, cache.BlobsDir, cache.IndexesDir, cache.FilesDir); left != nil {
			t.Fatalf("past the limit: %d names", len(left))
		}
	}
}

func TestReadersSurviveConstantPruning(t *testing.T) {
	store := newStore(t, image.Sources{Registry: threeLayers()})
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			for range 15 {
				if got, err := take(t.Context(), store, anyImage, from("/")); got != "a=1 b=2 base=0 link->a top=3" {
					t.Error(got, err)
				}
				prune(t, store, cache.PruneOptions{})
			}
		})
	}
	readers.Wait()
}

func TestLeastRecentlyUsedGoesFirst(t *testing.T) {
	content := func(c string) string { return strings.Repeat(c, 100<<10) }
	store := newStore(t, image.Sources{Docker: unpacked(layer{file("a", content("a")), file("b", content("b")), file("c", content("c"))})})
	store.cache.Limit = 250 << 10
	for _, name := range []string{"a", "b", "a", "c"} {
		expect(t, store, anyImage, from(name), content(name))
	}
	for name, want := range map[string]bool{"a": true, "b": false, "c": true} {
		if tree := must(selectTree(t.Context(), store, anyImage, from(name))); (tree.missing() == nil) != want {
			t.Errorf("%s: want cached = %v", name, want)
		}
	}
	if pruned := prune(t, store, cache.PruneOptions{UnusedFor: time.Hour}); pruned != (cache.Pruned{Left: 200 << 10}) {
		t.Errorf("%+v", pruned)
	}
	for _, dryRun := range []bool{true, false} {
		if pruned := prune(t, store, cache.PruneOptions{Keep: 150 << 10, DryRun: dryRun}); pruned != (cache.Pruned{Items: 1, Freed: 100 << 10, Left: 100 << 10}) {
			t.Errorf("%+v", pruned)
		}
	}
}

func TestOpenClearsLeftoversAndRefusesANewerFormat(t *testing.T) {
	store := newStore(t, image.Sources{})
	check(os.MkdirAll(store.cache.Path(cache.ScratchDir, "dead/1"), 0o700))
	must(Open(Options{Dir: store.cache.Dir}))
	if left := namesIn(store, cache.ScratchDir); left != nil {
		t.Fatal(left)
	}
	check(os.WriteFile(filepath.Join(store.cache.Dir, formatName), []byte(`{"format": 2}`), 0o600))
	if _, err := Open(Options{Dir: store.cache.Dir}); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Fatal(err)
	}
}
