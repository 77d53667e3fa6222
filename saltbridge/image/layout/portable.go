package layout

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/image"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Portable is an image in a layout or archive, in the form that a registry
// would serve it, to be copied into a runtime.
type Portable struct {
	// Root is the digest of its index or manifest.
	Root digest.Digest
	// Names are those that the file records for it; the one asked for is first.
	Names     []string
	Fetch     image.FetchFunc
	OpenLayer func(ctx context.Context, layer image.Layer) (io.ReadCloser, error)
	Close     func() error
}

// OpenPortable opens the image that a Layout or Archive reference names.
func OpenPortable(ctx context.Context, query image.Query) (*Portable, error) {
	if query.Reference.Transport == image.Layout {
		return portableLayout(ctx, query)
	}
	archive, err := openTarFile(ctx, query)
	if err != nil {
		return nil, err
	}
	portable, err := portableArchive(ctx, query, archive)
	if err != nil {
		return nil, errors.Join(err, archive.Close())
	}
	return portable, nil
}

func portableLayout(ctx context.Context, query image.Query) (*Portable, error) {
	ref := query.Reference
	identity, err := layoutSource{}.Resolve(ctx, query)
	if err != nil {
		return nil, err
	}
	content, err := layoutSource{}.Open(ctx, query, identity)
	if err != nil {
		return nil, err
	}
	portable := &Portable{Root: identity.Digest, OpenLayer: content.OpenLayer, Close: func() error { return nil }}
	portable.Fetch = func(_ context.Context, descriptor ocispec.Descriptor, _ bool) ([]byte, error) {
		return readDocument(openBlob(ref.Path, descriptor.Digest))
	}
	var index ocispec.Index
	if data, err := readDocument(openRegular(filepath.Join(ref.Path, ocispec.ImageIndexFile))); err == nil &&
		json.Unmarshal(data, &index) == nil {
		for _, listed := range index.Manifests {
			tag := listed.Annotations[ocispec.AnnotationRefName]
			name := cmp.Or(listed.Annotations["io.containerd.image.name"], tag)
			if listed.Digest == identity.Digest {
				portable.addName(name, tag == ref.Tag)
			}
		}
	}
	return portable, nil
}

func (p *Portable) addName(name string, askedFor bool) {
	if askedFor {
		p.Names = slices.Insert(p.Names, 0, name)
	} else {
		p.Names = append(p.Names, name)
	}
}

// portableArchive makes up a manifest of plain layers, whose digests the configuration lists.
func portableArchive(ctx context.Context, query image.Query, archive *tarFile) (*Portable, error) {
	ref := query.Reference
	saved, identity, err := findSaved(ctx, archive, ref, query.Platform)
	if err != nil {
		return nil, err
	}
	config, err := readDocument(archive.open(ctx, saved.Config))
	if err != nil {
		return nil, err
	}
	members := map[digest.Digest]string{}
	portable := &Portable{Close: archive.Close, OpenLayer: func(ctx context.Context, layer image.Layer) (io.ReadCloser, error) {
		return archive.openPlain(ctx, members[layer.Digest])
	}}
	for _, name := range saved.RepoTags {
		portable.addName(name, savedImage{RepoTags: []string{name}}.isCalled(ref.Tag))
	}
	manifest := ocispec.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest,
		Config: ocispec.Descriptor{MediaType: ocispec.MediaTypeImageConfig, Digest: identity.ID, Size: int64(len(config))},
	}
	for i, layer := range identity.Layers {
		members[layer.Digest] = saved.Layers[i]
		size, err := archive.plainSize(ctx, saved.Layers[i])
		if err != nil {
			return nil, err
		}
		manifest.Layers = append(manifest.Layers, ocispec.Descriptor{MediaType: ocispec.MediaTypeImageLayer, Digest: layer.Digest,
			Size: size})
	}
	data, err := json.Marshal(manifest)
	portable.Root = digest.FromBytes(data)
	portable.Fetch = func(_ context.Context, _ ocispec.Descriptor, isManifest bool) ([]byte, error) {
		if isManifest {
			return data, nil
		}
		return config, nil
	}
	return portable, err
}
