package runtimes

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/docker/docker/client"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/wait"
)

func (d *Docker) load(ctx context.Context, query image.Query, from *origin) error {
	engine, err := d.Connect(ctx)
	if err != nil {
		return err
	}
	inStore, err := usesStore(ctx, engine)
	if err != nil {
		return unreachable(ctx, "Docker", d.options.DockerHost, err)
	}
	if !inStore {
		return send(ctx, engine, from, query.Reference.String())
	}
	// That store would move the name even to an image that it cannot unpack.
	handle := from.root.Digest.String()
	if err = send(ctx, engine, from); err == nil {
		err = engine.ImageTag(ctx, handle, query.Reference.String())
	}
	if err != nil {
		d.removeIfNameless(ctx, handle)
	}
	return err
}

func (d *Docker) removeIfNameless(ctx context.Context, handle string) {
	ctx, cancel := wait.Outlast(ctx, cleanupTimeout)
	defer cancel()
	if found, err := d.inspect(ctx, handle); err == nil && len(found.RepoTags) == 0 {
		_ = d.removeName(ctx, handle) // It is left to "docker image prune".
	}
}

// send has the engine load the image, under one name or none.
func send(ctx context.Context, engine *client.Client, from *origin, names ...string) error {
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := writeArchive(ctx, writer, names, from)
		writer.CloseWithError(err)
		written <- err
	}()
	response, err := engine.ImageLoad(ctx, reader)
	if err == nil {
		defer response.Body.Close()
		err = followMessages(response.Body, "", func(image.Progress) {})
	}
	reader.Close()
	if unread := <-written; unread != nil && !errors.Is(unread, io.ErrClosedPipe) {
		return unread
	}
	if err != nil {
		return fmt.Errorf("cannot load it: %w", err)
	}
	return nil
}

// writeArchive writes what "docker save" does since version 25: an OCI layout
// that older engines can read too.
func writeArchive(ctx context.Context, w io.Writer, names []string, from *origin) error {
	archive := tar.NewWriter(w)
	add := func(path string, size int64, content io.Reader) error {
		if err := archive.WriteHeader(&tar.Header{Name: path, Size: size, Mode: 0o644}); err != nil {
			return err
		}
		_, err := io.Copy(archive, content)
		return err
	}
	files, layers := map[string][]byte{}, []string{}
	for _, layer := range from.Layers {
		file := blobPath(layer.Digest)
		if !slices.Contains(layers, file) {
			content, err := from.open(ctx, layer.Digest)
			if err != nil {
				return err
			}
			// The containerd store takes a damaged layer for another, and this one for missing.
			verifier := layer.Digest.Verifier()
			if err := errors.Join(add(file, layer.Size, io.TeeReader(content, verifier)), content.Close()); err != nil {
				return err
			}
			if !verifier.Verified() {
				return image.Errorf(image.ErrCorrupt, "the layer %s does not have that digest", layer.Digest)
			}
		}
		layers = append(layers, file)
	}
	for d, data := range from.documents {
		files[blobPath(d)] = data
	}
	root := from.root
	for _, name := range names {
		root.Annotations = map[string]string{images.AnnotationImageName: name}
	}
	for file, value := range map[string]any{
		ocispec.ImageLayoutFile: ocispec.ImageLayout{Version: ocispec.ImageLayoutVersion},
		ocispec.ImageIndexFile:  ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, Manifests: []ocispec.Descriptor{root}},
		"manifest.json":         []map[string]any{{"Config": blobPath(from.ID), "RepoTags": names, "Layers": layers}},
	} {
		var err error
		if files[file], err = json.Marshal(value); err != nil {
			return err
		}
	}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		if err := add(file, int64(len(files[file])), bytes.NewReader(files[file])); err != nil {
			return err
		}
	}
	return archive.Close()
}

func blobPath(d digest.Digest) string {
	return path.Join(ocispec.ImageBlobsDir, d.Algorithm().String(), d.Encoded())
}
