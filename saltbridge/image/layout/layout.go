package layout

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/image"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// layoutSource reads an OCI image layout.
type layoutSource struct{}

func openBlob(layout string, d digest.Digest) (*os.File, error) {
	return openRegular(filepath.Join(layout, ocispec.ImageBlobsDir, string(d.Algorithm()), d.Encoded()))
}

func (layoutSource) Resolve(ctx context.Context, query image.Query) (image.Identity, error) {
	ref := query.Reference
	root := ocispec.Descriptor{Digest: ref.Digest}
	if ref.Digest == "" {
		data, err := readDocument(openRegular(filepath.Join(ref.Path, ocispec.ImageIndexFile)))
		if err != nil {
			return image.Identity{}, err
		}
		var index ocispec.Index
		if err := json.Unmarshal(data, &index); err != nil {
			return image.Identity{}, image.Errorf(image.ErrCorrupt, "cannot parse %s: %w", ocispec.ImageIndexFile, err)
		}
		if root, err = pickTag(index.Manifests, ref.Tag, query.Platform); err != nil {
			return image.Identity{}, err
		}
	}
	return image.Identify(ctx, root, query.Platform, func(_ context.Context, descriptor ocispec.Descriptor, _ bool) ([]byte, error) {
		return readDocument(openBlob(ref.Path, descriptor.Digest))
	})
}

// pickTag takes the image of that name, or with no tag the only one. Tools
// write either a bare tag or a whole reference as the name.
func pickTag(manifests []ocispec.Descriptor, tag string, platform image.Platform) (ocispec.Descriptor, error) {
	byName := map[string][]ocispec.Descriptor{}
	var all, matching []string
	for _, manifest := range manifests {
		name := manifest.Annotations[ocispec.AnnotationRefName]
		if byName[name] == nil {
			all = append(all, name)
			if tag == "" || strings.HasSuffix(name, ":"+tag) {
				matching = append(matching, name)
			}
		}
		byName[name] = append(byName[name], manifest)
	}
	if tag != "" && byName[tag] != nil {
		matching = []string{tag}
	}
	if len(matching) != 1 {
		return ocispec.Descriptor{}, noSingleImage(len(matching), all)
	}
	candidates := byName[matching[0]]
	unlabelled := slices.DeleteFunc(slices.Clone(candidates), func(d ocispec.Descriptor) bool { return d.Platform != nil })
	if len(unlabelled) > 1 {
		return ocispec.Descriptor{}, image.Errorf(image.ErrInvalid,
			"it holds several images that no tag or platform tells apart; add @DIGEST")
	}
	return image.PickPlatform(candidates, platform)
}

func noSingleImage(matches int, names []string) error {
	held := fmt.Sprintf("%q", names)
	if matches == 0 {
		return image.Errorf(image.ErrNotFound, "it holds no such image, only %s", held)
	}
	return image.Errorf(image.ErrInvalid, "it holds several images; name one of %s after a colon", held)
}

func (layoutSource) Open(_ context.Context, query image.Query, identity image.Identity) (*image.Content, error) {
	return &image.Content{Layers: identity.Layers, OpenLayer: func(_ context.Context, layer image.Layer) (io.ReadCloser, error) {
		return openBlob(query.Reference.Path, layer.Digest)
	}}, nil
}
