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
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/image"
)

func (d *Docker) load(ctx context.Context, query image.Query, from *origin) error {
	engine, err := d.Connect(ctx)
	if err != nil {
		return err
	}
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := writeArchive(ctx, writer, query.Reference, from)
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
func writeArchive(ctx context.Context, w io.Writer, name image.Reference, from *origin) error {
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
			if err := errors.Join(add(file, layer.Size, content), content.Close()); err != nil {
				return err
			}
		}
		layers = append(layers, file)
	}
	for d, data := range from.documents {
		files[blobPath(d)] = data
	}
	root := from.root
	root.Annotations = map[string]string{images.AnnotationImageName: name.String()}
	for file, value := range map[string]any{
		ocispec.ImageLayoutFile: ocispec.ImageLayout{Version: ocispec.ImageLayoutVersion},
		ocispec.ImageIndexFile:  ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, Manifests: []ocispec.Descriptor{root}},
		"manifest.json": []map[string]any{{"Config": blobPath(from.ID), "RepoTags": []string{name.String()},
			"Layers": layers}},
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
