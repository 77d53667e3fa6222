package store

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
)

// stagedDays is how long the manual says that staged files come first.
const stagedDays = 30 * 24 * time.Hour

func noise(seed byte, size int) string {
	data := make([]byte, size)
	must(rand.NewChaCha8([32]byte{seed}).Read(data))
	return string(data)
}

// smallCache holds 100 kB, and serves the files a, b and c of 40 kB, and big.
func smallCache(t *testing.T) *Store {
	store := newStore(t, image.Sources{Registry: serving(
		layer{file("big", noise(0, 120_000))}, layer{file("a", noise(1, 40_000))},
		layer{file("b", noise(2, 40_000))}, layer{file("c", noise(3, 40_000))},
	)})
	store.cache.Limit = 100_000
	return store
}

func selected(t *testing.T, store *Store, source string) *Tree {
	return must(selectTree(t.Context(), store, anyImage, from(source)))
}

func stage(t *testing.T, store *Store, source string) {
	tree := selected(t, store, source)
	defer tree.Close()
	if !tree.Staged() {
		check(tree.Fetch(t.Context()))
	}
	check(store.MarkStaged([]*Tree{tree}))
}

func expectStaged(t *testing.T, store *Store, want map[string]bool) {
	t.Helper()
	for source, staged := range want {
		tree := selected(t, store, source)
		if tree.Staged() != staged {
			t.Errorf("%s: want staged = %v", source, staged)
		}
		tree.Close()
	}
	if left := prune(t, store, cache.PruneOptions{DryRun: true}).Freed; left > store.cache.Limit {
		t.Errorf("the cache holds %d bytes", left)
	}
}

func ageMarks(store *Store, age time.Duration) {
	for _, mark := range must(filepath.Glob(store.cache.Path(cache.TreesDir, "*"+stagedEnding))) {
		confirmed := must(os.Stat(mark)).ModTime().Add(-age)
		check(os.Chtimes(mark, confirmed, confirmed))
	}
}

func TestOtherCallsDoNotEvictAStagedFile(t *testing.T) {
	for name, other := range map[string]func(*Store){
		"a dry run":  func(store *Store) { selected(t, store, "big").Close() },
		"an install": func(store *Store) { must(take(t.Context(), store, anyImage, from("big"))) },
		"small installs": func(store *Store) {
			must(take(t.Context(), store, anyImage, from("b")))
			must(take(t.Context(), store, anyImage, from("c")))
		},
		"a call that ends while another holds too much": func(store *Store) {
			holder := selected(t, store, "big")
			selected(t, store, "b").Close()
			holder.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			store := smallCache(t)
			stage(t, store, "a")
			ageMarks(store, 7*24*time.Hour)
			other(store)
			expectStaged(t, store, map[string]bool{"a": true})
		})
	}
}

func TestWhatWasJustConfirmedGoesLast(t *testing.T) {
	for _, age := range []time.Duration{0, 3 * 24 * time.Hour, 2 * stagedDays} {
		store := smallCache(t)
		stage(t, store, "a")
		stage(t, store, "b")
		ageMarks(store, age)
		stage(t, store, "a")
		if pruned := prune(t, store, cache.PruneOptions{UnusedFor: time.Hour}); pruned.Items != 0 {
			t.Errorf("%+v", pruned)
		}
		stage(t, store, "c")
		expectStaged(t, store, map[string]bool{"a": true, "b": false, "c": true})
	}
}

func TestInstallingAStagedFileCountsAsUsingIt(t *testing.T) {
	store := smallCache(t)
	stage(t, store, "a")
	stage(t, store, "b")
	old := unix.NsecToTimespec(time.Now().Add(-2 * stagedDays).UnixNano())
	for _, path := range namesIn(store, cache.TreesDir, cache.FilesDir) {
		check(unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{old, old}, unix.AT_SYMLINK_NOFOLLOW))
	}
	must(take(t.Context(), store, anyImage, from("a")))
	selected(t, store, "b").Close() // as a converged call does
	prune(t, store, cache.PruneOptions{UnusedFor: time.Hour})
	expectStaged(t, store, map[string]bool{"a": true, "b": false})
}

func TestAFileThatNobodyConfirmsLosesItsPlace(t *testing.T) {
	store := smallCache(t)
	stage(t, store, "a")
	ageMarks(store, stagedDays+time.Hour)
	must(take(t.Context(), store, anyImage, from("b")))
	must(take(t.Context(), store, anyImage, from("c")))
	expectStaged(t, store, map[string]bool{"a": false})
}

func TestALostStagedFileIsNamed(t *testing.T) {
	registry := serving(version("1"))
	store := newStore(t, image.Sources{Registry: registry})
	expect(t, store, anyImage, from("/v"), "1")
	stage(t, store, "/v")
	prune(t, store, cache.PruneOptions{})
	registry.err = image.Errorf(image.ErrUnavailable, "gone")
	expectError(t, store, anyImage, from("/v"), image.ErrUnavailable, "its staged copy of /v")
}
