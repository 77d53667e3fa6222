package layout

import (
	"context"
	"encoding/json"
	"errors"
	"io"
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

// OpenPortable opens the image that a reference to a file names.
func OpenPortable(ctx context.Context, query image.Query) (*Portable, error) {
	opened, err := Open(ctx, query)
	if err != nil {
		return nil, err
	}
	var portable *Portable
	if query.Reference.Transport == image.Archive || opened.IsDockerArchive() {
		portable, err = portableArchive(ctx, query, opened.archive)
	} else {
		portable, err = opened.Portable(ctx, query)
	}
	if err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	return portable, nil
}

// Portable gives the image that the query's tag or digest picks. Closing it closes the layout.
func (l *Layout) Portable(ctx context.Context, query image.Query) (*Portable, error) {
	identity, err := l.identify(ctx, query)
	if err != nil {
		return nil, err
	}
	portable := &Portable{Root: identity.Digest, Fetch: l.Fetch, OpenLayer: l.openLayer, Close: l.Close}
	index, _ := l.Index(ctx) // A digest finds its image without one.
	for _, listed := range index.Manifests {
		if listed.Digest == identity.Digest {
			portable.addName(NameOf(listed), closeness(listed, query.Reference.Tag) > unrelated)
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
