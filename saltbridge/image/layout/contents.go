package layout

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"saltbridge/saltbridge/image"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// References reads the recorded names that are an image's whole name, and not a
// bare tag or an ID. It never returns nil.
func References(names []string) []image.Reference {
	whole := []image.Reference{}
	for _, name := range names {
		ref, err := image.ParseReference(name)
		if err == nil && ref.Transport == image.Named && strings.ContainsAny(name, ":/") && digest.Digest(name).Validate() != nil {
			whole = append(whole, ref)
		}
	}
	return whole
}

// Images returns every image of the file once, with all its names. They are
// open until the layout is closed, and are not closed themselves.
func (l *Layout) Images(ctx context.Context, query image.Query) ([]*Portable, error) {
	if l.IsDockerArchive() {
		return l.savedImages(ctx, query)
	}
	index, err := l.Index(ctx)
	if err != nil {
		return nil, err
	}
	// One name may be listed once for each platform.
	byName := map[string][]ocispec.Descriptor{}
	entries := slices.DeleteFunc(index.Manifests, IsSignature)
	for _, entry := range entries {
		byName[NameOf(entry)] = append(byName[NameOf(entry)], entry)
	}
	var images []*Portable
	byRoot := map[digest.Digest]*Portable{}
	for _, entry := range entries {
		name := NameOf(entry)
		if name != "" {
			if entry, err = image.PickPlatform(byName[name], query.Platform); err != nil {
				return nil, fmt.Errorf("cannot use %s: %w", name, err)
			}
		}
		if byRoot[entry.Digest] == nil {
			byRoot[entry.Digest] = &Portable{Root: entry.Digest, Fetch: l.Fetch, OpenLayer: l.openLayer}
			images = append(images, byRoot[entry.Digest])
		}
		if portable := byRoot[entry.Digest]; !slices.Contains(portable.Names, name) {
			portable.Names = append(portable.Names, name)
		}
	}
	return images, nil
}

func (l *Layout) savedImages(ctx context.Context, query image.Query) (images []*Portable, err error) {
	data, err := readDocument(l.archive.open(ctx, "manifest.json"))
	if err != nil {
		return nil, err
	}
	var listed []savedImage
	if err := json.Unmarshal(data, &listed); err != nil {
		return nil, image.Errorf(image.ErrCorrupt, "cannot parse manifest.json: %w", err)
	}
	for _, saved := range listed {
		config, err := readDocument(l.archive.open(ctx, saved.Config))
		if err != nil {
			return nil, err
		}
		query.Reference = query.Reference.Pinned(digest.FromBytes(config))
		portable, err := portableArchive(ctx, query, l.archive)
		if err != nil {
			return nil, fmt.Errorf("cannot use %s: %w", strings.Join(saved.RepoTags, ", "), err)
		}
		portable.Names = saved.RepoTags
		images = append(images, portable)
	}
	return images, nil
}
