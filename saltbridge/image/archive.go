package image

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"io"
	"path"
	"slices"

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

func (archiveSource) Resolve(ctx context.Context, query Query) (Identity, error) {
	_, identity, err := findSaved(ctx, query.Reference, query.Platform)
	return identity, err
}

func (archiveSource) Open(ctx context.Context, query Query, wanted Identity) (*Content, error) {
	saved, identity, err := findSaved(ctx, query.Reference.Pinned(wanted.ID), query.Platform)
	if err != nil {
		return nil, err
	}
	return &Content{Layers: identity.Layers, OpenLayer: func(ctx context.Context, layer Layer) (io.ReadCloser, error) {
		return openMember(ctx, query.Reference.Path, saved.Layers[slices.Index(identity.Layers, layer)])
	}}, nil
}

func findSaved(ctx context.Context, ref Reference, platform Platform) (savedImage, Identity, error) {
	data, err := readDocument(openMember(ctx, ref.Path, "manifest.json"))
	if err != nil {
		return savedImage{}, Identity{}, err
	}
	var images []savedImage
	if err := json.Unmarshal(data, &images); err != nil {
		return savedImage{}, Identity{}, Errorf(ErrCorrupt, "cannot parse manifest.json: %w", err)
	}
	var names []string
	for _, saved := range images {
		names = append(names, saved.RepoTags...)
	}
	if ref.Digest == "" {
		images = slices.DeleteFunc(images, func(saved savedImage) bool { return ref.Tag != "" && !saved.isCalled(ref.Tag) })
		if len(images) != 1 {
			return savedImage{}, Identity{}, noSingleImage(len(images), names)
		}
	}
	for _, saved := range images {
		config, err := readDocument(openMember(ctx, ref.Path, saved.Config))
		if err != nil {
			return savedImage{}, Identity{}, err
		}
		if ref.Digest == "" || ref.Digest == digest.FromBytes(config) {
			identity, err := saved.identify(config, platform)
			return saved, identity, err
		}
	}
	return savedImage{}, Identity{}, Errorf(ErrNotFound, "it holds no image with the ID %s", ref.Digest)
}

// isCalled takes NAME:TAG in any spelling, or a bare tag.
func (s savedImage) isCalled(name string) bool {
	wanted, _ := ParseReference(name)
	return slices.ContainsFunc(s.RepoTags, func(repoTag string) bool {
		held, err := ParseReference(repoTag)
		return err == nil && (held == wanted || held.Tag == name)
	})
}

func (s savedImage) identify(data []byte, platform Platform) (Identity, error) {
	var config struct {
		Platform
		RootFS ocispec.RootFS `json:"rootfs"`
	}
	if err := json.Unmarshal(data, &config); err != nil {
		return Identity{}, Errorf(ErrCorrupt, "cannot parse %s: %w", s.Config, err)
	}
	if len(config.RootFS.DiffIDs) != len(s.Layers) {
		return Identity{}, Errorf(ErrCorrupt, "it has %d layers, and its configuration lists %d", len(s.Layers), len(config.RootFS.DiffIDs))
	}
	id := digest.FromBytes(data)
	identity := Identity{Digest: id, ID: id}
	for _, diffID := range config.RootFS.DiffIDs {
		identity.Layers = append(identity.Layers, Layer{Digest: diffID, DiffID: true})
	}
	return identity, errors.Join(CheckPlatform(config.Platform, platform), identity.validate())
}

// member is one file of an archive.
type member struct {
	io.Reader
	closers []io.Closer
}

func (m *member) Close() error {
	for _, closer := range m.closers {
		_ = closer.Close() // they were only read
	}
	return nil
}

// openMember follows links, by which archives store a repeated layer once.
func openMember(ctx context.Context, archivePath, name string) (io.ReadCloser, error) {
	name = path.Clean("/" + name)
	for range maxLinks {
		found := &member{}
		h, err := found.seek(ctx, archivePath, name)
		if err == nil && h.Typeflag == tar.TypeReg {
			return found, nil
		}
		_ = found.Close()
		switch {
		case err != nil:
			return nil, err
		case h.Typeflag == tar.TypeSymlink && !path.IsAbs(h.Linkname):
			name = path.Join(path.Dir(name), h.Linkname)
		default:
			name = path.Clean("/" + h.Linkname)
		}
	}
	return nil, errLinkDepth
}

func (m *member) seek(ctx context.Context, archivePath, name string) (*tar.Header, error) {
	file, err := openRegular(archivePath)
	if err != nil {
		return nil, err
	}
	m.closers = append(m.closers, file)
	// Given the file itself, the tar reader seeks past members.
	var stream io.Reader = file
	if _, err := tar.NewReader(io.NewSectionReader(file, 0, 1<<20)).Next(); err != nil {
		plain, err := decompress(file)
		if err != nil {
			return nil, asCorrupt(err)
		}
		m.closers = append(m.closers, plain)
		stream = &meteredReader{ctx: ctx, source: corruptOnError{plain}, check: func(int64, bool) error { return nil }}
	}
	archive := tar.NewReader(stream)
	m.Reader = corruptOnError{archive}
	for ctx.Err() == nil {
		h, err := archive.Next()
		if isEnd(err) {
			return nil, Errorf(ErrCorrupt, "it is not a whole archive from docker save: it has no %s", name[1:])
		}
		if err != nil {
			return nil, asCorrupt(err)
		}
		if path.Clean("/"+h.Name) == name {
			return h, nil
		}
	}
	return nil, ctx.Err()
}
