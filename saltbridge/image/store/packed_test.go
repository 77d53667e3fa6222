package store

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
)

// program is larger than its layer.
var program = strings.Repeat("a program ", 420_000)

// packedStore has staged /program, and its registry is then gone.
func packedStore(t *testing.T) *Store {
	registry := serving(layer{file("other", noise(1, 40_000))}, layer{file("program", program)})
	store := newStore(t, image.Sources{Registry: registry})
	stage(t, store, "program")
	must(take(t.Context(), store, anyImage, from("other")))
	registry.err = image.Errorf(image.ErrUnavailable, "gone")
	return store
}

// takeAway does what an installer does with an offer, and reports whether there was one.
func takeAway(t *testing.T, tree *Tree, entry *image.Entry) bool {
	t.Helper()
	check(tree.Fetch(t.Context()))
	return must(tree.Offer(t.Context(), *entry, func(path string) (bool, error) {
		if got := string(must(os.ReadFile(path))); got != program {
			t.Errorf("was offered %.50q", got)
		}
		return true, os.Remove(path)
	}))
}

func install(t *testing.T, store *Store, source string) bool {
	t.Helper()
	tree := selected(t, store, source)
	defer tree.Close()
	return takeAway(t, tree, &tree.Entries[len(tree.Entries)-1])
}

func programLayer(store *Store) string {
	return store.cache.Path(cache.BlobsDir, must(os.Readlink(must(filepath.Glob(store.cache.Path(cache.FilesDir, "*.packed")))[0])))
}

func TestAFileThatWasGivenAwayStaysStaged(t *testing.T) {
	store := packedStore(t)
	for range 3 {
		if !install(t, store, "program") {
			t.Fatal("it was not offered")
		}
		expectStaged(t, store, map[string]bool{"program": true})
	}
	expect(t, store, anyImage, from("program"), program)
}

func TestTheSameInstallMayAskAgainForWhatItTook(t *testing.T) {
	tree := selected(t, packedStore(t), "program")
	defer tree.Close()
	if !takeAway(t, tree, &tree.Entries[0]) {
		t.Fatal("it was not offered")
	}
	check(must(tree.Content(t.Context(), tree.Entries[0])).Close())
}

func TestFetchingKeepsAPackedFileAndDoesNotUnpackIt(t *testing.T) {
	store := packedStore(t)
	install(t, store, "program")
	tree := selected(t, store, "program")
	defer tree.Close()
	check(tree.Fetch(t.Context()))
	if store.cache.HasFile(tree.Entries[0].SHA256) {
		t.Error("it was unpacked")
	}
	prune(t, store, cache.PruneOptions{})
	if contentOf(tree, tree.Entries[0]) != program {
		t.Error("it has changed")
	}
}

func TestTheLayerOfAStagedFileGoesLast(t *testing.T) {
	store := packedStore(t)
	install(t, store, "program")
	room := must(os.Stat(programLayer(store))).Size()
	if left := prune(t, store, cache.PruneOptions{Keep: room}).Left; left != room {
		t.Errorf("%d bytes are left, and the layer has %d", left, room)
	}
	// It needs neither the layer's index nor any other layer.
	expect(t, store, anyImage, from("program"), program)
}

func TestTheLayerOfAFileThatIsThereGoesFirst(t *testing.T) {
	store := packedStore(t)
	prune(t, store, cache.PruneOptions{Keep: int64(len(program))})
	if install(t, store, "program") {
		t.Error("the only copy was offered")
	}
	expect(t, store, anyImage, from("program"), program)
}

func TestPruningLeavesNoLinks(t *testing.T) {
	store := packedStore(t)
	install(t, store, "program")
	prune(t, store, cache.PruneOptions{})
	if left := namesIn(store, cache.FilesDir, cache.BlobsDir); len(left) > 0 {
		t.Error(left)
	}
	expectStaged(t, store, map[string]bool{"program": false})
}

func damageLayer(store *Store) {
	path := programLayer(store)
	content := must(os.ReadFile(path))
	content[len(content)/2] ^= 1
	// A new inode, since a change within one tick of the clock could keep the stamp.
	check(os.WriteFile(path+".new", content, 0o600))
	check(os.Rename(path+".new", path))
}

func TestADamagedLayerStandsInForNothing(t *testing.T) {
	store := packedStore(t)
	damageLayer(store)
	if install(t, store, "program") {
		t.Error("the only sound copy was offered")
	}

	store = packedStore(t)
	install(t, store, "program")
	damageLayer(store)
	expectStaged(t, store, map[string]bool{"program": false})
	expectError(t, store, anyImage, from("program"), image.ErrUnavailable, "its staged copy of /program")
}

func TestAFileThatAnotherCallUsesIsNotOffered(t *testing.T) {
	store := packedStore(t)
	other := selected(t, store, "program")
	check(other.Fetch(t.Context()))
	if install(t, store, "program") {
		t.Error("it was offered")
	}
	other.Close()
	if !install(t, store, "program") {
		t.Error("it is still not offered")
	}
}

func TestWhatIsNotOffered(t *testing.T) {
	for name, sources := range map[string]image.Sources{
		"a file with a twin":            {Registry: serving(layer{dir("d"), file("d/a", program), hard("d/b", "d/a")})},
		"a file smaller than its layer": {Registry: serving(layer{dir("d"), file("d/a", program), file("e", noise(0, len(program)))})},
		"a runtime's file":              {Docker: unpacked(layer{dir("d"), file("d/a", program)})},
	} {
		if install(t, newStore(t, sources), "d") {
			t.Errorf("%s was offered", name)
		}
	}
}
