package layout

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"

	"saltbridge/saltbridge/image"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Layout is an open OCI image layout: a directory, or a tar file of one. It is
// safe for concurrent use.
type Layout struct {
	dir string
	// archive is nil for a directory.
	archive *tarFile
}

// Open opens the path that the query names. The caller closes it.
func Open(ctx context.Context, query image.Query) (*Layout, error) {
	ref := query.Reference
	if info, err := os.Stat(ref.Path); err == nil && info.IsDir() && ref.Transport != image.Archive {
		return &Layout{dir: ref.Path}, nil
	}
	archive, err := openTarFile(ctx, query)
	if err != nil {
		return nil, err
	}
	return &Layout{archive: archive}, nil
}

// Close frees the tar file, if there is one.
func (l *Layout) Close() error {
	if l.archive == nil {
		return nil
	}
	return l.archive.Close()
}

// IsDockerArchive holds for a tar file that has only the format of "docker
// save". Offline bundles come in both formats, and seldom say which.
func (l *Layout) IsDockerArchive() bool {
	return l.archive != nil && !l.archive.has(ocispec.ImageIndexFile) && l.archive.has("manifest.json")
}

func (l *Layout) open(ctx context.Context, name string) (io.ReadCloser, error) {
	if l.archive != nil {
		return l.archive.open(ctx, name)
	}
	file, err := openRegular(filepath.Join(l.dir, name))
	if err != nil {
		return nil, err
	}
	return file, nil
}

// Index reads the list of what the layout holds.
func (l *Layout) Index(ctx context.Context) (index ocispec.Index, err error) {
	data, err := readDocument(l.open(ctx, ocispec.ImageIndexFile))
	if err != nil {
		return index, err
	}
	if err := json.Unmarshal(data, &index); err != nil {
		return index, image.Errorf(image.ErrCorrupt, "cannot parse %s: %w", ocispec.ImageIndexFile, err)
	}
	return index, nil
}

// OpenBlob gives a blob unchecked. One that was left out, as those of other
// platforms often are, is ErrNotFound.
func (l *Layout) OpenBlob(ctx context.Context, d digest.Digest) (io.ReadCloser, error) {
	if err := d.Validate(); err != nil {
		return nil, image.Errorf(image.ErrCorrupt, "it names the digest %.80q: %w", d, err)
	}
	name := path.Join(ocispec.ImageBlobsDir, string(d.Algorithm()), d.Encoded())
	if l.archive != nil && !l.archive.has(name) {
		return nil, image.Errorf(image.ErrNotFound, "it does not hold %s; it may have been saved for another platform", d)
	}
	return l.open(ctx, name)
}

// Fetch is an image.FetchFunc.
func (l *Layout) Fetch(ctx context.Context, descriptor ocispec.Descriptor, _ bool) ([]byte, error) {
	return readDocument(l.OpenBlob(ctx, descriptor.Digest))
}

func (l *Layout) openLayer(ctx context.Context, layer image.Layer) (io.ReadCloser, error) {
	return l.OpenBlob(ctx, layer.Digest)
}

func (l *Layout) identify(ctx context.Context, query image.Query) (image.Identity, error) {
	root := ocispec.Descriptor{Digest: query.Reference.Digest}
	if root.Digest == "" {
		index, err := l.Index(ctx)
		if err != nil {
			return image.Identity{}, err
		}
		if root, err = pickTag(index.Manifests, query.Reference.Tag, query.Platform); err != nil {
			return image.Identity{}, err
		}
	}
	return image.Identify(ctx, root, query.Platform, l.Fetch)
}

// layoutSource reads a Layout.
type layoutSource struct{}

func (layoutSource) Resolve(ctx context.Context, query image.Query) (image.Identity, error) {
	opened, err := Open(ctx, query)
	if err != nil {
		return image.Identity{}, err
	}
	defer opened.Close()
	if opened.IsDockerArchive() {
		_, identity, err := findSaved(ctx, opened.archive, query.Reference, query.Platform)
		return identity, err
	}
	return opened.identify(ctx, query)
}

func (layoutSource) Open(ctx context.Context, query image.Query, identity image.Identity) (*image.Content, error) {
	opened, err := Open(ctx, query)
	if err != nil {
		return nil, err
	}
	if !opened.IsDockerArchive() {
		return &image.Content{Layers: identity.Layers, OpenLayer: opened.openLayer, Close: opened.Close}, nil
	}
	content, err := savedContent(ctx, opened.archive, query.Reference.Pinned(identity.ID), query.Platform)
	if err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	return content, nil
}
