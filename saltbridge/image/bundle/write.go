package bundle

import (
	"archive/tar"
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/image"
)

// Write replaces the bundle that the query names, all or nothing. The same images
// give the same bytes. The caller keeps other writers of that path out.
func Write(ctx context.Context, query image.Query, wanted []*Image) (err error) {
	target := query.Reference.Path
	if resolved, err := filepath.EvalSymlinks(target); err == nil {
		target = resolved
	}
	dir := filepath.Dir(target)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// The name is fixed, so that the next call clears what a killed one left.
	partial := filepath.Join(dir, "."+filepath.Base(target)+".partial")
	_ = os.Remove(partial) // If it stays, the next step says so.
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_, _ = file.Close(), os.Remove(partial)
		}
	}()
	buffered := bufio.NewWriterSize(file, 1<<20)
	w := &writer{archive: tar.NewWriter(buffered), query: query, written: map[digest.Digest]bool{}}
	if err := w.writeAll(ctx, wanted); err != nil {
		return err
	}
	if err := errors.Join(buffered.Flush(), keepAccess(file, target), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(partial, target); err != nil {
		return err
	}
	return durable.Sync(dir)
}

// keepAccess gives a new bundle the owner and mode of the one that it replaces.
func keepAccess(file *os.File, replaced string) error {
	info, err := os.Stat(replaced)
	if err != nil {
		return nil //nolint:nilerr // There is none.
	}
	stat := info.Sys().(*syscall.Stat_t)
	return errors.Join(file.Chown(int(stat.Uid), int(stat.Gid)), file.Chmod(info.Mode().Perm()))
}

type writer struct {
	archive *tar.Writer
	query   image.Query
	written map[digest.Digest]bool
	copied  int64

	index     []ocispec.Descriptor
	forDocker []dockerEntry
}

// dockerEntry is an image in manifest.json, for Docker before version 25.
type dockerEntry struct {
	Config           string
	RepoTags, Layers []string
}

func (w *writer) writeAll(ctx context.Context, wanted []*Image) error {
	if err := w.addJSON(markName, mark{format}); err != nil {
		return err
	}
	for _, one := range wanted {
		if err := w.addImage(ctx, one); err != nil {
			return fmt.Errorf("cannot save %s: %w", one.Names[0], err)
		}
	}
	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageIndex, Manifests: w.index}
	return errors.Join(
		w.addJSON(ocispec.ImageLayoutFile, ocispec.ImageLayout{Version: ocispec.ImageLayoutVersion}),
		w.addJSON("manifest.json", w.forDocker),
		w.addJSON(ocispec.ImageIndexFile, index),
		w.archive.Close(),
	)
}

func (w *writer) addImage(ctx context.Context, wanted *Image) error {
	from, err := wanted.Open(ctx)
	if err != nil {
		return err
	}
	defer from.Close() //nolint:errcheck // It is only read.
	found, err := readParts(ctx, from, w.query.Platform)
	if err != nil {
		return err
	}
	if found.Digest != wanted.Digest && (wanted.HasDigest() || wanted.NeedsDigest() || found.ID != wanted.ID) {
		return LostDigest(wanted.Digest)
	}
	if err := w.addBlobs(found.documents); err != nil {
		return err
	}
	entry := dockerEntry{Config: blobPath(found.config.Digest)}
	report := func(n int64) {
		w.copied += n
		w.query.Progress(image.Progress{Message: "saving " + wanted.Names[0].String(), Done: w.copied})
	}
	for _, layer := range found.Layers {
		entry.Layers = append(entry.Layers, blobPath(layer.Digest))
		if w.written[layer.Digest] {
			continue
		}
		w.written[layer.Digest] = true
		if err := w.begin(blobPath(layer.Digest), layer.Size); err != nil {
			return err
		}
		if err := copyLayer(ctx, w.archive, from, layer, report); err != nil {
			return err
		}
	}
	for _, name := range wanted.Names {
		listed := found.root
		listed.Annotations = map[string]string{images.AnnotationImageName: name.String(), ocispec.AnnotationRefName: name.String()}
		w.index = append(w.index, listed)
		if name.Digest == "" {
			entry.RepoTags = append(entry.RepoTags, name.String())
		}
	}
	if !found.IsArtifact() {
		w.forDocker = append(w.forDocker, entry)
	}
	for _, signature := range wanted.Signatures {
		listed := signature.Entry(found.Digest)
		w.index = append(w.index, listed)
		if err := errors.Join(w.addBlobs(map[digest.Digest][]byte{listed.Digest: signature.Manifest}), w.addBlobs(signature.Blobs)); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) addBlobs(blobs map[digest.Digest][]byte) error {
	for _, name := range slices.Sorted(maps.Keys(blobs)) {
		if w.written[name] {
			continue
		}
		w.written[name] = true
		if err := w.add(blobPath(name), blobs[name]); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) addJSON(name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return w.add(name, data)
}

func (w *writer) add(name string, data []byte) error {
	if err := w.begin(name, int64(len(data))); err != nil {
		return err
	}
	_, err := w.archive.Write(data)
	return err
}

func (w *writer) begin(name string, size int64) error {
	return w.archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644})
}

func blobPath(d digest.Digest) string {
	return path.Join(ocispec.ImageBlobsDir, d.Algorithm().String(), d.Encoded())
}
