package store

import (
	"archive/tar"
	"fmt"
	"strings"
	"testing"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/stacktest"
)

// inBoth runs a test on layers from a registry, and on a runtime's merged view.
func inBoth(t *testing.T, stack []layer, test func(t *testing.T, store *Store)) {
	t.Run("layers", func(t *testing.T) { test(t, newStore(t, image.Sources{Registry: serving(stack...)})) })
	t.Run("merged", func(t *testing.T) { test(t, newStore(t, image.Sources{Containerd: unpacked(stack...)})) })
}

func TestWhatAContainerSees(t *testing.T) {
	for name, c := range map[string]struct {
		stack        []layer
		source, want string
	}{
		"opaque":                 {[]layer{{file("a/old", "1")}, {file("a/.wh..wh..opq", ""), file("a/new", "2")}}, "/a", "new=2"},
		"opaque comes last":      {[]layer{{file("a/b/old", "1")}, {file("a/b/new", "2"), file("a/.wh..wh..opq", "")}}, "/a", "b/ b/new=2"},
		"hard link, rewritten":   {[]layer{{file("a", "old"), hard("b", "a")}, {file("a", "new")}}, "/b", "old"},
		"hard link, deleted":     {[]layer{{file("a", "old"), hard("b", "a")}, {file(".wh.a", "")}}, "/b", "old"},
		"hard link, same layer":  {[]layer{{file("a", "old"), hard("b", "a"), file("a", "new")}}, "/", "a=new b=old"},
		"hard link, lower layer": {[]layer{{file("a", "old")}, {hard("b", "a")}, {file("a", "new")}}, "/b", "old"},
		"link in the path":       {[]layer{{soft("bin", "usr/bin")}, {file("usr/bin/t", "x")}}, "/bin/t", "x"},
		"absolute link":          {[]layer{{file("etc/passwd", "image's"), soft("kubectl", "/etc/passwd")}}, "/kubectl", "image's"},
		"link past the root":     {[]layer{{file("etc/passwd", "image's"), soft("a/l", "../../../etc/passwd")}}, "/a/l", "image's"},
		"dot dot after a link":   {[]layer{{soft("bin", "usr/bin"), dir("usr/bin"), file("usr/t", "right"), file("t", "wrong")}}, "/bin/../t", "right"},
		"dot names":              {[]layer{{dir("./"), file("./a/tool", "x")}}, "a//tool/", "x"},
		"name past the root":     {[]layer{{file("../../x", "1"), file("a/../../y", "2")}}, "/", "x=1 y=2"},
		"directory over a link":  {[]layer{{soft("a", "b"), file("b/old", "1")}, {file("a/new", "2")}}, "/", "a/ a/new=2 b/ b/old=1"},
		"through an own link":    {[]layer{{dir("b"), soft("a", "/b"), file("a/x", "1")}}, "/b", "x=1"},
		"directory, file, again": {[]layer{{file("a/old", "1")}, {file("a", "2")}, {file("a/new", "3")}}, "/a", "new=3"},
		"whiteout and again":     {[]layer{{file("a/old", "1")}, {file(".wh.a", ""), file("a/new", "2")}}, "/a", "new=2"},
		"not UTF-8":              {[]layer{{file("a/\xff", "1")}}, "/a", "\xff=1"},
		"empty directory":        {[]layer{{dir("a")}, {}}, "/a", ""},
	} {
		t.Run(name, func(t *testing.T) {
			inBoth(t, c.stack, func(t *testing.T, store *Store) {
				expect(t, store, anyImage, from(c.source), c.want)
				expect(t, store, anyImage, from(c.source), c.want)
			})
		})
	}
}

func TestSources(t *testing.T) {
	fifo := entry{Name: "fifo", Type: tar.TypeFifo}
	stack := []layer{{file("tool", "gone"), file("old", "1"), file("new", "2"), soft("dangling", "/etc/passwd"), soft("loop", "loop"), fifo}, {file(".wh.tool", "")}}
	inBoth(t, stack, func(t *testing.T, store *Store) {
		expect(t, store, anyImage, from("/tool", "/dangling", "/old/x", "/new", "/old"), "2")
		expectError(t, store, anyImage, from("/tool", "/other"), image.ErrNoPath, "cannot read /tool or /other from registry.example/tool:1")
		expectError(t, store, anyImage, from("/.wh.tool"), image.ErrNoPath, "/.wh.tool")
		expectError(t, store, anyImage, from("/dangling"), image.ErrNoPath, "dangling link")
		expectError(t, store, anyImage, from("/ne*"), image.ErrNoPath, "include does")
		expectError(t, store, anyImage, from("/loop"), image.ErrLimit, "loop")
		expectError(t, store, anyImage, from("/fifo"), image.ErrInvalid, "FIFO")
		expectError(t, store, anyImage, from(), image.ErrInvalid, "no source")
		expectError(t, store, anyImage, image.Selection{Sources: []string{"/new"}, Include: []string{"x"}}, image.ErrInvalid, "need a directory")
	})
}

func TestGlobs(t *testing.T) {
	stack := []layer{{file("d/a", "1"), file("d/b.so", "2"), file("d/lib/c.so", "3"), file("d/lib/doc/e", "4"), dir("d/empty"), file("v1/tool", "5"), file("v1/x", "6"), soft("e/now", "/v1")}}
	globs := func(source, include, exclude string) image.Selection {
		return image.Selection{Sources: []string{source}, Include: strings.Fields(include), Exclude: strings.Fields(exclude)}
	}
	inBoth(t, stack, func(t *testing.T, store *Store) {
		expect(t, store, anyImage, globs("/d", "*.so", ""), "b.so=2")
		expect(t, store, anyImage, globs("/d", "**/*.so", ""), "b.so=2 lib/ lib/c.so=3")
		expect(t, store, anyImage, globs("/d", "./lib/ /a", "lib/doc"), "a=1 lib/ lib/c.so=3")
		expect(t, store, anyImage, globs("/d", "{a,lib/doc}", ""), "a=1 lib/ lib/doc/ lib/doc/e=4")
		expect(t, store, anyImage, globs("/d", "", "lib *.so unknown"), "a=1 empty/")
		expect(t, store, anyImage, globs("/e", "now/tool", ""), "now/ now/tool=5")
		expectError(t, store, anyImage, globs("/d", "a typo*", ""), image.ErrNoPath, `"typo*"`)
		expectError(t, store, anyImage, globs("/d", "", "*"), image.ErrNoPath, "after exclude")
		expectError(t, store, anyImage, globs("/d", "[", ""), image.ErrInvalid, `"["`)
	})
}

func TestWhichLinksStay(t *testing.T) {
	stack := []layer{{
		file("in/calico", "c"), soft("in/ipam", "./calico"), soft("in/sub/abs", "/in/calico"), hard("in/twin", "in/calico"),
		file("chain/so.1.2", "s"), soft("chain/so.1", "so.1.2"), soft("chain/so", "so.1"),
		file("far/file", "f"), soft("far/link", "file"), soft("out/a", "/far/file"), soft("out/b", "../far/link"), soft("out/c", "a"), soft("dirs/far", "/far"),
		soft("bad/dangling", "/none"), soft("bad/loop", "loop"), soft("bad/up", "/"), soft("bad/self", "."), {Name: "bad/null", Type: tar.TypeChar},
	}}
	inBoth(t, stack, func(t *testing.T, store *Store) {
		expect(t, store, anyImage, from("/in"), "calico=c ipam->calico sub/ sub/abs->../calico twin=c")
		expect(t, store, anyImage, image.Selection{Sources: []string{"/in"}, Include: []string{"ipam", "twin"}}, "ipam=c twin=c")
		expect(t, store, anyImage, from("/chain"), "so->so.1 so.1->so.1.2 so.1.2=s")
		expect(t, store, anyImage, from("/out"), "a=f b=f c->a")
		expect(t, store, anyImage, from("/dirs"), "far/ far/file=f far/link->file")
		expect(t, store, anyImage, from("/bad"), `self->. left out "/bad/null", which is a device or FIFO `+
			`left out "/bad/dangling", which is a dangling link to "/none" left out "/bad/loop", which is a loop of links `+
			`left out "/bad/up", which is a link to "/", which contains it`)
	})
}

func TestAttributes(t *testing.T) {
	ping := entry{Name: "ping", Type: tar.TypeReg, Mode: 0o4751, UID: 7, GID: 8, Capabilities: stacktest.NetRaw}
	inBoth(t, []layer{{ping}}, func(t *testing.T, store *Store) {
		tree := must(selectTree(t.Context(), store, anyImage, from("/ping")))
		defer tree.Close()
		if e := tree.Entries[0]; e.Mode != 0o4751 || e.UID != 7 || e.GID != 8 || string(e.Capabilities) != stacktest.NetRaw {
			t.Fatalf("got %+v", e)
		}
	})
}

func TestWarningsAreBounded(t *testing.T) {
	const shown = 20
	var links layer
	for i := range shown + 5 {
		links = append(links, soft(fmt.Sprint("l", i), "/none"))
	}
	tree := must(selectTree(t.Context(), newStore(t, image.Sources{Registry: serving(links)}), anyImage, from("/")))
	defer tree.Close()
	if len(tree.Warnings) != shown+1 || tree.Warnings[shown] != "left out 5 more" {
		t.Fatal(tree.Warnings)
	}
}

func TestLimits(t *testing.T) {
	chain := layer{file("l0", "x")}
	for i := range image.MaxLinks + 1 {
		chain = append(chain, soft(fmt.Sprint("l", i+1), fmt.Sprint("l", i)))
	}
	store := newStore(t, image.Sources{Registry: serving(chain)})
	expect(t, store, anyImage, from("/l40"), "x")
	expectError(t, store, anyImage, from("/l41"), image.ErrLimit, "40 symbolic links")

	many := func(prefix string, count int, content string) (files layer) {
		for i := range count {
			files = append(files, file(fmt.Sprint(prefix, i), content))
		}
		return files
	}
	// The header alone must be enough to refuse this one.
	var promise strings.Builder
	check(tar.NewWriter(&promise).WriteHeader(&tar.Header{Name: "huge", Size: 1 << 50}))
	large := strings.Repeat("x", 60<<10)
	for name, c := range map[string]struct {
		source *fakeSource
		text   string
	}{
		"entries in a layer":  {serving(many("a", 101, "")), "more entries than the limit of 100"},
		"entries in all":      {serving(many("a", 60, ""), many("b", 60, "")), "more entries than the limit of 100"},
		"implied directories": {serving(layer{file(strings.Repeat("a/", 200)+"x", "")}), "more entries than the limit of 100"},
		"names":               {serving(many(strings.Repeat("a", 200), 60, "")), "limit of 10000 bytes"},
		"one name":            {serving(layer{file(strings.Repeat("a", 256), "")}), "limit of 255 bytes"},
		"one path":            {serving(layer{file(strings.Repeat("a", 5000), "")}), "longer than Linux allows"},
		"declared size":       {servingBlobs([]byte(promise.String())), "limit of 102400 bytes"},
		"bytes in a layer":    {serving(many("a", 2, large)), "limit of 102400 bytes"},
		"bytes selected":      {serving(layer{file("a", large), hard("b", "a")}), "limit of 102400 bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			store := newStore(t, image.Sources{Registry: c.source})
			store.limits = image.Limits{Bytes: 100 << 10, Entries: 100, TextBytes: 10000}
			expectError(t, store, anyImage, from("/"), image.ErrLimit, c.text)
		})
	}
}

func TestLayersThatCannotBeUnpacked(t *testing.T) {
	for text, entries := range map[string]layer{
		"is not a directory":       {file("a", ""), file("a/b", "")},
		"hard link to a directory": {dir("a"), hard("b", "a")},
		"which is not a file":      {hard("b", "../../etc/passwd")},
	} {
		expectError(t, newStore(t, image.Sources{Registry: serving(entries)}), anyImage, from("/"), image.ErrCorrupt, text)
	}
}
