package store

import (
	"archive/tar"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/stacktest"
)

// checkContained requires a clear refusal, or a tree that stays in its directory.
func checkContained(t *testing.T, source *fakeSource, selection image.Selection) {
	store := newStore(t, image.Sources{Registry: source})
	store.limits = image.Limits{Bytes: 1 << 20, Entries: 2000, TextBytes: 1 << 20}
	tree, err := selectTree(t.Context(), store, anyImage, selection)
	if err != nil {
		if !slices.ContainsFunc([]error{image.ErrCorrupt, image.ErrLimit, image.ErrNoPath, image.ErrInvalid}, func(kind error) bool { return errors.Is(err, kind) }) {
			t.Fatal(err)
		}
		return
	}
	defer tree.Close()
	check(tree.Fetch(t.Context()))
	types := map[string]image.Type{}
	for _, e := range tree.Entries {
		valid := fs.ValidPath(strings.ToValidUTF8(e.Path, "?"))
		if !valid || types[e.Path] != "" || e.Path != "." && types[path.Dir(e.Path)] != image.Dir {
			t.Fatalf("misplaced: %+v", e)
		}
		types[e.Path] = e.Type
	}
	for _, e := range tree.Entries {
		if e.Type == image.Symlink && (path.IsAbs(e.Link) || types[path.Join(path.Dir(e.Path), e.Link)] == "") {
			t.Fatalf("leads out: %+v", e)
		}
	}
}

func FuzzLayerBytes(f *testing.F) {
	for seed, encode := range []func([]byte) []byte{plain, gzipped, zstded} {
		f.Add(encode(stacktest.NewGenerator(uint64(seed)).Stack(1)[0].Tar()))
	}
	f.Fuzz(func(t *testing.T, blob []byte) { checkContained(t, servingBlobs(blob), from("/")) })
}

// FuzzLayerEntries gets past tar's checksums, which stop most changes to bytes.
func FuzzLayerEntries(f *testing.F) {
	f.Add("0a/b 2c>/a 1d>a/b|0a/.wh..wh..opq 5../e 2a/l>../..|0.wh.c 1f>d 0.wh...", "/a", "**")
	f.Add("2a>b 2b>c/.. 5c 0c/x 2c/y>/d 2d/z>/c", "c", "y/**")
	f.Fuzz(func(t *testing.T, text, source, glob string) {
		if len(text) > 300 || strings.ContainsRune(text, 0) {
			return
		}
		var stack []layer
		for words := range strings.SplitSeq(text, "|") {
			var entries layer
			for word := range strings.FieldsSeq(words) {
				name, link, _ := strings.Cut(word[1:], ">")
				entries = append(entries, entry{Type: tar.TypeReg + word[0]%8, Name: strings.TrimRight(name, "/"), Link: link})
			}
			stack = append(stack, entries)
		}
		checkContained(t, serving(stack...), image.Selection{Sources: []string{source}, Include: strings.Fields(glob)})
	})
}
