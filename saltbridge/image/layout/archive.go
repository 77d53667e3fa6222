package layout

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"saltbridge/saltbridge/image"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// archiveSource reads what "docker save" writes, compressed or not. Such an
// image has no manifest: its digest is its ID, and its layers are checked
// against the configuration.
type archiveSource struct{}

type savedImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

func (archiveSource) Resolve(ctx context.Context, query image.Query) (image.Identity, error) {
	archive, err := openTarFile(ctx, query)
	if err != nil {
		return image.Identity{}, err
	}
	defer archive.Close()
	_, identity, err := findSaved(ctx, archive, query.Reference, query.Platform)
	return identity, err
}

func (archiveSource) Open(ctx context.Context, query image.Query, wanted image.Identity) (*image.Content, error) {
	query.Reference = query.Reference.Pinned(wanted.ID)
	return OpenSaved(ctx, query)
}

// OpenSaved opens the image that an Archive reference names.
func OpenSaved(ctx context.Context, query image.Query) (*image.Content, error) {
	archive, err := openTarFile(ctx, query)
	if err != nil {
		return nil, err
	}
	content, err := savedContent(ctx, archive, query.Reference, query.Platform)
	if err != nil {
		return nil, errors.Join(err, archive.Close())
	}
	return content, nil
}

// savedContent closes the archive when it is closed.
func savedContent(ctx context.Context, archive *tarFile, ref image.Reference, platform image.Platform) (*image.Content, error) {
	saved, identity, err := findSaved(ctx, archive, ref, platform)
	if err != nil {
		return nil, err
	}
	return &image.Content{Layers: identity.Layers, Close: archive.Close,
		OpenLayer: func(ctx context.Context, layer image.Layer) (io.ReadCloser, error) {
			return archive.open(ctx, saved.Layers[slices.Index(identity.Layers, layer)])
		}}, nil
}

func findSaved(
	ctx context.Context, archive *tarFile, ref image.Reference, platform image.Platform,
) (savedImage, image.Identity, error) {
	data, err := readDocument(archive.open(ctx, "manifest.json"))
	if err != nil {
		return savedImage{}, image.Identity{}, err
	}
	var images []savedImage
	if err := json.Unmarshal(data, &images); err != nil {
		return savedImage{}, image.Identity{}, image.Errorf(image.ErrCorrupt, "cannot parse manifest.json: %w", err)
	}
	var names []string
	for _, saved := range images {
		names = append(names, saved.RepoTags...)
	}
	if ref.Digest == "" {
		images = slices.DeleteFunc(images, func(saved savedImage) bool { return ref.Tag != "" && !saved.isCalled(ref.Tag) })
		if len(images) != 1 {
			return savedImage{}, image.Identity{}, noSingleImage(len(images), names)
		}
	}
	for _, saved := range images {
		config, err := readDocument(archive.open(ctx, saved.Config))
		if err != nil {
			return savedImage{}, image.Identity{}, err
		}
		if ref.Digest == "" || ref.Digest == digest.FromBytes(config) {
			identity, err := saved.identify(config, platform)
			return saved, identity, err
		}
	}
	return savedImage{}, image.Identity{}, image.Errorf(image.ErrNotFound, "it holds no image with the ID %s", ref.Digest)
}

// isCalled takes NAME:TAG in any spelling, or a bare tag.
func (s savedImage) isCalled(name string) bool {
	wanted, _ := image.ParseReference(name)
	return slices.ContainsFunc(s.RepoTags, func(repoTag string) bool {
		held, err := image.ParseReference(repoTag)
		return err == nil && (held == wanted || held.Tag == name)
	})
}

func (s savedImage) identify(data []byte, platform image.Platform) (image.Identity, error) {
	var config struct {
		image.Platform
		RootFS ocispec.RootFS `json:"rootfs"`
	}
	if err := json.Unmarshal(data, &config); err != nil {
		return image.Identity{}, image.Errorf(image.ErrCorrupt, "cannot parse %s: %w", s.Config, err)
	}
	if len(config.RootFS.DiffIDs) != len(s.Layers) {
		return image.Identity{}, image.Errorf(image.ErrCorrupt, "it has %d layers, and its configuration lists %d",
			len(s.Layers), len(config.RootFS.DiffIDs))
	}
	id := digest.FromBytes(data)
	identity := image.Identity{Digest: id, ID: id}
	for _, diffID := range config.RootFS.DiffIDs {
		identity.Layers = append(identity.Layers, image.Layer{Digest: diffID, DiffID: true})
	}
	return identity, errors.Join(image.CheckPlatform(config.Platform, platform), identity.Validate())
}
