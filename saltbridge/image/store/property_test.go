package store

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
	"saltbridge/saltbridge/image/stacktest"
)

var stacks = flag.Uint64("stacks", 120, "how many layer stacks the property test generates")

func TestAgreesWithModel(t *testing.T) {
	for seed := range *stacks {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { checkStack(t, seed) })
	}
}

func checkStack(t *testing.T, seed uint64) {
	generator := stacktest.NewGenerator(seed)
	stack := generator.Stack(1 + generator.IntN(5))
	model := stacktest.Apply(stack)
	var blobs [][]byte
	for _, layer := range stack {
		blobs = append(blobs, []func([]byte) []byte{plain, gzipped, zstded}[generator.IntN(3)](layer.Tar()))
	}
	layered := newStore(t, image.Sources{Registry: servingBlobs(blobs...)})
	merged := newStore(t, image.Sources{Docker: unpacked(stack...)})
	selections := []image.Selection{from(generator.Path()), from(generator.Path()), from(generator.Path() + "/../a"), from("/a"), from("/b"), from("/")}
	selections = append(selections, image.Selection{Sources: []string{"/"}, Exclude: []string{generator.Path(), "*/b"}},
		image.Selection{Sources: []string{"/"}, Include: []string{generator.Path()}})
	generator.Shuffle(len(selections), func(i, j int) { selections[i], selections[j] = selections[j], selections[i] })

	for _, selection := range selections {
		selection = must(selection.Tidy())
		var listings []image.Listing
		for _, store := range []*Store{layered, merged} {
			tree, err := selectTree(t.Context(), store, anyImage, selection)
			if err != nil {
				checkRefusal(t, model, selection, err)
				listings = append(listings, image.Listing{})
				continue
			}
			if generator.IntN(4) == 0 {
				tree.Close()
				must(Prune(t.Context(), store.cache.Dir, cache.PruneOptions{}))
			}
			check(tree.Fetch(t.Context()))
			checkSound(t, model, selection, tree)
			checkComplete(t, model, selection, tree)
			tree.Close()
			listings = append(listings, tree.Listing)
		}
		if diff := cmp.Diff(listings[0], listings[1]); diff != "" {
			t.Fatalf("%v: layers and a runtime differ:\n%s", selection, diff)
		}
	}
}

func liesIn(p, dir string) bool { return dir == "/" || strings.HasPrefix(p+"/", dir+"/") }

func installable(node *stacktest.Node) bool { return node != nil && node.Type != tar.TypeFifo }

func checkRefusal(t *testing.T, model *stacktest.Node, selection image.Selection, err error) {
	source, _ := model.Resolve(selection.Sources[0])
	switch {
	case source == nil && (errors.Is(err, image.ErrNoPath) || errors.Is(err, image.ErrLinkDepth)):
	case source != nil && source.Type == tar.TypeFifo && errors.Is(err, image.ErrInvalid):
	case len(selection.Include)+len(selection.Exclude) > 0 && errors.Is(err, image.ErrNoPath):
		checkComplete(t, model, selection, &Tree{Listing: image.Listing{Entries: []image.Entry{{Path: ".", Type: image.Dir}}}})
	default:
		t.Fatalf("%v: %v", selection, err)
	}
}

// checkSound installs the tree into a model of its own, and requires that each
// path there leads to what it leads to in the image.
func checkSound(t *testing.T, model *stacktest.Node, selection image.Selection, tree *Tree) {
	var copied layer
	listed := map[string]image.Type{}
	for _, e := range tree.Entries {
		if e.Path != "." && listed[path.Dir(e.Path)] != image.Dir || listed[e.Path] != "" || selection.Excludes(e.Path) {
			t.Fatalf("%v: %s is excluded, repeated or has no parent", selection, e.Path)
		}
		listed[e.Path] = e.Type
		installed := entry{Name: path.Join("top", e.Path), Mode: int64(e.Mode), UID: e.UID, GID: e.GID, Link: e.Link, Capabilities: string(e.Capabilities)}
		installed.Type = map[image.Type]byte{image.File: tar.TypeReg, image.Dir: tar.TypeDir, image.Symlink: tar.TypeSymlink}[e.Type]
		if e.Type == image.File {
			installed.Content = contentOf(tree, e)
			if fmt.Sprintf("%x", sha256.Sum256([]byte(installed.Content))) != e.SHA256 || int64(len(installed.Content)) != e.Size {
				t.Fatalf("%v: %s has the wrong sum or size", selection, e.Path)
			}
		}
		if e.Type == image.Symlink && (path.IsAbs(e.Link) || strings.HasPrefix(path.Join(path.Dir(e.Path), e.Link), "..")) {
			t.Fatalf("%v: the link %s leaves the tree", selection, e.Path)
		}
		copied = append(copied, installed)
	}
	host := stacktest.Apply([]layer{copied})
	for _, e := range tree.Entries {
		rest := strings.TrimSuffix("/"+e.Path, "/.")
		got, _ := host.Resolve("/top" + rest)
		want, _ := model.Resolve(selection.Sources[0] + rest)
		if got == nil || want == nil {
			t.Fatalf("%v: %s leads to %v, want %v", selection, e.Path, got, want)
		}
		gotEntry, wantEntry := got.Entry, want.Entry
		if gotEntry.Name = wantEntry.Name; gotEntry != wantEntry {
			t.Fatalf("%v: %s is %+v, want %+v", selection, e.Path, gotEntry, wantEntry)
		}
	}
}

// checkComplete requires all that the model has below the source, with links
// kept as links when their targets are there too.
func checkComplete(t *testing.T, model *stacktest.Node, selection image.Selection, tree *Tree) {
	listed := map[string]image.Type{}
	for _, e := range tree.Entries {
		listed[e.Path] = e.Type
	}
	source, root := model.Resolve(selection.Sources[0])
	selected := func(p string) (string, bool) {
		rel := path.Join(".", strings.TrimPrefix(p, root))
		return rel, liesIn(p, root) && selection.Includes(rel) && !selection.Excludes(rel)
	}
	source.Walk(root, func(p string, node *stacktest.Node) {
		rel, wanted := selected(p)
		target, targetPath := model.Resolve(p)
		_, targetWanted := selected(targetPath)
		switch {
		case !wanted:
		case !installable(target):
			if listed[rel] != "" {
				t.Fatalf("%v: %s should be left out", selection, rel)
			}
		case listed[rel] == "" && (targetWanted || !liesIn(p, targetPath)):
			t.Fatalf("%v: %s is missing", selection, rel)
		case node.Type == tar.TypeSymlink && targetWanted && listed[rel] != image.Symlink:
			t.Fatalf("%v: %s should have stayed a link", selection, rel)
		}
	})
}
