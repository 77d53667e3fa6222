package store

import (
	"archive/tar"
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

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/stacktest"
)

type (
	entry = stacktest.Entry
	layer = stacktest.Layer
)

func file(name, content string) entry {
	return entry{Name: name, Type: tar.TypeReg, Mode: 0o755, Content: content}
}
func dir(name string) entry          { return entry{Name: name, Type: tar.TypeDir, Mode: 0o755} }
func soft(name, target string) entry { return entry{Name: name, Type: tar.TypeSymlink, Link: target} }
func hard(name, target string) entry {
	return entry{Name: name, Type: tar.TypeLink, Mode: 0o755, Link: target}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func plain(data []byte) []byte { return data }

func gzipped(data []byte) []byte {
	var buffer bytes.Buffer
	writer := must(gzip.NewWriterLevel(&buffer, gzip.StatelessCompression))
	must(writer.Write(data))
	check(writer.Close())
	return buffer.Bytes()
}

var zstdEncoder = must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1)))

func zstded(data []byte) []byte { return zstdEncoder.EncodeAll(data, nil) }

// fakeSource holds one image, and notes what it is asked.
type fakeSource struct {
	mutex    sync.Mutex
	identity image.Identity
	blobs    map[digest.Digest][]byte
	merged   *stacktest.Node
	// pulls is what Pull makes it hold.
	pulls  *fakeSource
	pulled image.Reference
	err    error
	// lies makes it answer for any digest.
	lies bool
	// wrap changes a layer's stream.
	wrap  func(ctx context.Context, stream io.Reader) io.Reader
	asked []string
}

func serving(layers ...layer) *fakeSource {
	var blobs [][]byte
	for _, layer := range layers {
		blobs = append(blobs, gzipped(layer.Tar()))
	}
	return servingBlobs(blobs...)
}

func servingBlobs(blobs ...[]byte) *fakeSource {
	source := &fakeSource{blobs: map[digest.Digest][]byte{}}
	for _, blob := range blobs {
		source.blobs[digest.FromBytes(blob)] = blob
		source.identity.Layers = append(source.identity.Layers, image.Layer{Digest: digest.FromBytes(blob), Size: int64(len(blob))})
	}
	source.identity.ID = digest.FromString(fmt.Sprint(source.identity.Layers))
	source.identity.Digest = digest.FromString(source.identity.ID.String())
	return source
}

// unpacked holds the same image as a runtime does.
func unpacked(layers ...layer) *fakeSource {
	identity := serving(layers...).identity
	identity.Layers = nil
	return &fakeSource{identity: identity, merged: stacktest.Apply(layers)}
}

func (f *fakeSource) note(what string) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.asked = append(f.asked, what)
	return f.err
}

// took returns what was asked since the last call.
func (f *fakeSource) took() string {
	asked := strings.Join(f.asked, " ")
	f.asked = nil
	return asked
}

func (f *fakeSource) Resolve(_ context.Context, query image.Query) (image.Identity, error) {
	wanted := query.Reference.Digest
	if err := f.note("resolve"); err != nil || f.identity.ID != "" && (wanted == "" || wanted == f.identity.Digest || f.lies) {
		return f.identity, err
	}
	return image.Identity{}, image.Errorf(image.ErrNotFound, "no such image")
}

func (f *fakeSource) Pull(_ context.Context, query image.Query) error {
	f.pulled = query.Reference
	if err := f.note("pull"); err != nil || f.pulls == nil {
		return image.Errorf(image.ErrUnavailable, "no route")
	}
	f.identity, f.merged = f.pulls.identity, f.pulls.merged
	return nil
}

func (f *fakeSource) Open(_ context.Context, _ image.Query, identity image.Identity) (*image.Content, error) {
	switch {
	case f.err != nil:
		return nil, f.err
	case identity.ID != f.identity.ID:
		return nil, image.Errorf(image.ErrNotFound, "no such image")
	case f.merged != nil:
		return &image.Content{Merged: modelFilesystem{f.merged}}, f.note("open")
	}
	return &image.Content{Layers: f.identity.Layers, Remote: true, OpenLayer: func(ctx context.Context, wanted image.Layer) (io.ReadCloser, error) {
		var stream io.Reader = bytes.NewReader(f.blobs[wanted.Digest])
		if f.wrap != nil {
			stream = f.wrap(ctx, stream)
		}
		position := 0
		for f.identity.Layers[position] != wanted {
			position++
		}
		return io.NopCloser(stream), f.note(fmt.Sprint("layer", position))
	}}, nil
}

type modelFilesystem struct{ root *stacktest.Node }

func (m modelFilesystem) Lstat(_ context.Context, p string) (*tar.Header, error) {
	if node := m.root.Lstat(p); node != nil {
		return &tar.Header{Typeflag: node.Type, Linkname: node.Link}, nil
	}
	return nil, fs.ErrNotExist
}

func (m modelFilesystem) Walk(_ context.Context, p string, visit func(*tar.Header, io.Reader) error) (err error) {
	seen := map[*stacktest.Node]string{}
	m.root.Lstat(p).Walk(p, func(p string, node *stacktest.Node) {
		header := node.Header()
		if header.Name = p; seen[node] != "" {
			header.Typeflag, header.Linkname, header.Size = tar.TypeLink, seen[node], 0
		}
		seen[node] = p
		if err == nil {
			err = visit(header, strings.NewReader(node.Content))
		}
	})
	return err
}

// storeDir prefers memory, where the many syncs cost nothing.
func storeDir(t testing.TB) string {
	dir, err := os.MkdirTemp("/dev/shm", "image-test")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { check(os.RemoveAll(dir)) })
	return dir
}

func newStore(t testing.TB, sources image.Sources) *Store {
	return must(Open(Options{Dir: storeDir(t), CacheLimit: 1 << 30, Sources: sources}))
}

func requestFor(reference string) image.Request {
	return image.Request{Query: image.Query{Reference: must(image.ParseReference(reference)), Platform: must(image.ParsePlatform("linux/amd64"))}}
}

var anyImage = requestFor("registry.example/tool:1")

func from(sources ...string) image.Selection { return image.Selection{Sources: sources} }

func selectTree(ctx context.Context, store *Store, request image.Request, selection image.Selection) (*Tree, error) {
	resolved, err := store.Resolve(ctx, request)
	if err != nil {
		return nil, err
	}
	return resolved.Select(ctx, selection)
}

func contentOf(tree *Tree, entry image.Entry) string {
	file := must(tree.Open(context.Background(), entry))
	defer file.Close()
	return string(must(io.ReadAll(file)))
}

// take does what an installer does, and describes the outcome: "a=content",
// "dir/" and "link->target", leaving out a directory's own ".".
func take(ctx context.Context, store *Store, request image.Request, selection image.Selection) (string, error) {
	tree, err := selectTree(ctx, store, request, selection)
	if err != nil {
		return "", err
	}
	defer tree.Close()
	if err := tree.Fetch(ctx); err != nil {
		return "", err
	}
	if !request.DryRun {
		if err := tree.image.Remember(ctx); err != nil {
			return "", err
		}
	}
	var words []string
	for _, entry := range tree.Entries {
		switch {
		case entry.Type == image.File:
			words = append(words, strings.TrimPrefix(entry.Path+"=", ".=")+contentOf(tree, entry))
		case entry.Type == image.Symlink:
			words = append(words, entry.Path+"->"+entry.Link)
		case entry.Path != ".":
			words = append(words, entry.Path+"/")
		}
	}
	return strings.Join(append(words, tree.Warnings...), " "), nil
}

func expect(t *testing.T, store *Store, request image.Request, selection image.Selection, want string) {
	t.Helper()
	if got, err := take(t.Context(), store, request, selection); err != nil || got != want {
		t.Fatalf("%v: got %.300q, %v; want %.300q", selection, got, err, want)
	}
}

func expectError(t *testing.T, store *Store, request image.Request, selection image.Selection, kind error, text string) {
	t.Helper()
	if got, err := take(t.Context(), store, request, selection); !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Fatalf("%v: got %.300q, %v; want %v with %q", selection, got, err, kind, text)
	}
}

func expectAsked(t *testing.T, source *fakeSource, want string) {
	t.Helper()
	if got := source.took(); got != want {
		t.Fatalf("the source was asked %q, want %q", got, want)
	}
}

func namesIn(store *Store, dirs ...string) (names []string) {
	for _, dir := range dirs {
		names = append(names, must(filepath.Glob(store.cache.Path(dir, "*")))...)
	}
	return names
}

// These names are part of the stored format.
const (
	formatName   = "format.json"
	stampEnding  = ".stamp"
	stagedEnding = ".staged"
)
