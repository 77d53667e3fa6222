package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

var fileSources = map[Transport]Source{Layout: layoutSource{}, Archive: archiveSource{}}

// resolveFile believes the table until the layout's index or the archive changes.
func (s *Store) resolveFile(ctx context.Context, request Request) (tableEntry, error) {
	ref := request.Reference
	known, _ := s.lookUp(ref, request.Platform) // the file can say it again
	if known != nil && ref.Digest != "" {
		return *known, nil
	}
	path := ref.Path
	if ref.Transport == Layout {
		path = filepath.Join(path, ocispec.ImageIndexFile)
	}
	info, err := os.Stat(path)
	if err != nil {
		return tableEntry{}, notFoundIfMissing(err)
	}
	if known != nil && known.Stamp == stampOf(info) && request.Pull != PullAlways {
		return *known, nil
	}
	identity, err := fileSources[ref.Transport].Resolve(ctx, request.Query)
	if err != nil {
		return tableEntry{}, err
	}
	return s.enter(ctx, ref, request.Platform, tableEntry{Identity: identity, From: Via(ref.Transport), Stamp: stampOf(info)})
}

func notFoundIfMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return Errorf(ErrNotFound, "%w", err)
	}
	return err
}

// openRegular does not wait, as a plain open of a FIFO would for ever.
func openRegular(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, notFoundIfMissing(err)
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return nil, Errorf(ErrCorrupt, "%s is not a regular file", path)
	}
	return file, nil
}

// readDocument reads what one of the open functions returned.
func readDocument[R io.ReadCloser](reader R, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	data, err := io.ReadAll(io.LimitReader(reader, MaxManifestBytes+1))
	if len(data) > MaxManifestBytes {
		return nil, Errorf(ErrLimit, "it has a manifest or configuration above the limit of %d bytes", MaxManifestBytes)
	}
	return data, err
}

// layoutSource reads an OCI image layout.
type layoutSource struct{}

func openBlob(layout string, d digest.Digest) (*os.File, error) {
	return openRegular(filepath.Join(layout, ocispec.ImageBlobsDir, string(d.Algorithm()), d.Encoded()))
}

func (layoutSource) Resolve(ctx context.Context, query Query) (Identity, error) {
	ref := query.Reference
	root := ocispec.Descriptor{Digest: ref.Digest}
	if ref.Digest == "" {
		data, err := readDocument(openRegular(filepath.Join(ref.Path, ocispec.ImageIndexFile)))
		if err != nil {
			return Identity{}, err
		}
		var index ocispec.Index
		if err := json.Unmarshal(data, &index); err != nil {
			return Identity{}, Errorf(ErrCorrupt, "cannot parse %s: %w", ocispec.ImageIndexFile, err)
		}
		if root, err = pickTag(index.Manifests, ref.Tag, query.Platform); err != nil {
			return Identity{}, err
		}
	}
	return Identify(ctx, root, query.Platform, func(_ context.Context, descriptor ocispec.Descriptor, _ bool) ([]byte, error) {
		return readDocument(openBlob(ref.Path, descriptor.Digest))
	})
}

// pickTag takes the image of that name, or with no tag the only one. Tools
// write either a bare tag or a whole reference as the name.
func pickTag(manifests []ocispec.Descriptor, tag string, platform Platform) (ocispec.Descriptor, error) {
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
		return ocispec.Descriptor{}, Errorf(ErrInvalid, "it holds several images that no tag or platform tells apart; add @DIGEST")
	}
	return pickPlatform(candidates, platform)
}

func noSingleImage(matches int, names []string) error {
	held := fmt.Sprintf("%q", names)
	if matches == 0 {
		return Errorf(ErrNotFound, "it holds no such image, only %s", held)
	}
	return Errorf(ErrInvalid, "it holds several images; name one of %s after a colon", held)
}

func (layoutSource) Open(_ context.Context, query Query, identity Identity) (*Content, error) {
	return &Content{Layers: identity.Layers, OpenLayer: func(_ context.Context, layer Layer) (io.ReadCloser, error) {
		return openBlob(query.Reference.Path, layer.Digest)
	}}, nil
}
