// Package bundle writes images, with their signatures, into one file: a tar file
// of an OCI layout, which docker load and ctr images import read too.
package bundle

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/layout"
	"saltbridge/saltbridge/image/registry"
	"saltbridge/saltbridge/image/signature"
)

const (
	format = 1
	// markName is the tar file's first member, so that even a cut one is recognised.
	markName = "saltbridge-bundle.json"
)

// ErrForeign is a file in the bundle's place that saltbridge did not write.
var ErrForeign = errors.New("not a bundle")

type mark struct {
	Format int `json:"format"`
}

// Image is one image of a bundle, for one platform.
type Image struct {
	image.Identity
	Names      []image.Reference
	Signatures []signature.Signature
	// Pinned is true if it was asked for by its digest, which a name with a tag does not show.
	Pinned bool
	// Open gives the content, whose root has the identity's digest if there is one.
	Open func(context.Context) (*layout.Portable, error)
}

// NeedsDigest reports whether no other manifest of the same image will do.
func (i *Image) NeedsDigest() bool { return i.Pinned || len(i.Signatures) > 0 }

// LostDigest refuses an image that this host can give only under another manifest.
func LostDigest(wanted digest.Digest) error {
	return image.Errorf(image.ErrNotFound, "this host has it only without its digest %s, which its name or signature needs; "+
		"save it where the registry can be reached", wanted)
}

// parts is all of an image but its layers. An index keeps its bytes, and so its
// digest and signature, although the other platforms are left out.
type parts struct {
	image.Identity
	root      ocispec.Descriptor
	config    ocispec.Descriptor
	documents map[digest.Digest][]byte
}

func readParts(ctx context.Context, from *layout.Portable, platform image.Platform) (p parts, err error) {
	p.documents = map[digest.Digest][]byte{}
	var manifest ocispec.Manifest
	keep := func(ctx context.Context, descriptor ocispec.Descriptor, isManifest bool) ([]byte, error) {
		data, err := from.Fetch(ctx, descriptor, isManifest)
		if p.documents[descriptor.Digest] = data; err == nil && isManifest {
			_ = json.Unmarshal(data, &manifest) // Identify reports it.
		}
		return data, err
	}
	if p.Identity, err = image.Identify(ctx, ocispec.Descriptor{Digest: from.Root}, platform, keep); err != nil {
		return p, err
	}
	p.config = manifest.Config
	config, err := keep(ctx, p.config, false)
	if err != nil {
		return p, err
	}
	if p.config.Digest.Algorithm().FromBytes(config) != p.config.Digest {
		return p, image.Errorf(image.ErrCorrupt, "its configuration %s is damaged", p.config.Digest)
	}
	p.root, err = registry.Describe(p.documents[from.Root], from.Root)
	return p, err
}

// Contents is what a bundle holds, by each name in full.
type Contents map[string]Held

// Find returns the image with that digest, under whichever name.
func (c Contents) Find(wanted digest.Digest) Held {
	for _, held := range c {
		if held.Digest == wanted {
			return held
		}
	}
	return Held{}
}

// Held is an image in a bundle.
type Held struct {
	image.Identity
	// Sound is false if any part of it is missing or damaged.
	Sound      bool
	Signatures []signature.Signature
}

// HasAll reports whether those signatures are among its own.
func (h Held) HasAll(signatures []signature.Signature) bool {
	return !slices.ContainsFunc(signatures, func(s signature.Signature) bool {
		return !slices.ContainsFunc(h.Signatures, func(own signature.Signature) bool { return bytes.Equal(own.Manifest, s.Manifest) })
	})
}

// Inspect checks every byte of the images in the bundle that the query names.
// A bundle that is missing or cannot be read holds nothing.
func Inspect(ctx context.Context, query image.Query) (Contents, error) {
	if exists, err := checkMark(query.Reference.Path); !exists || err != nil {
		return nil, err
	}
	opened, err := layout.Open(ctx, query)
	if err != nil {
		return nil, unlessDamaged(err)
	}
	defer opened.Close()
	images, err := opened.Images(ctx, query)
	if err != nil {
		return nil, unlessDamaged(err)
	}
	source, err := signature.InLayout(ctx, opened)
	if err != nil {
		return nil, unlessDamaged(err)
	}
	contents, checked := Contents{}, map[digest.Digest]bool{}
	for _, one := range images {
		found, err := readParts(ctx, one, query.Platform)
		held := Held{Identity: found.Identity, Sound: err == nil}
		held.Digest = one.Root
		for _, layer := range found.Layers {
			if held.Sound && !checked[layer.Digest] {
				held.Sound = copyLayer(ctx, io.Discard, one, layer, func(int64) {}) == nil
				checked[layer.Digest] = held.Sound
			}
		}
		held.Signatures, err = signature.All(ctx, source, one.Root)
		held.Sound = held.Sound && err == nil
		for _, name := range one.Names {
			contents[name] = held
		}
	}
	return contents, ctx.Err()
}

func unlessDamaged(err error) error {
	if errors.Is(err, image.ErrCorrupt) || errors.Is(err, image.ErrNotFound) {
		return nil
	}
	return err
}

// checkMark refuses a file that a new bundle must not replace.
func checkMark(path string) (exists bool, err error) {
	foreign := image.Errorf(ErrForeign, "%s exists, and is not a bundle that save_images wrote; remove it, or name another file", path)
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case !info.Mode().IsRegular():
		return true, foreign
	case info.Size() == 0:
		return false, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return true, err
	}
	defer file.Close()
	archive := tar.NewReader(file)
	if header, err := archive.Next(); err != nil || header.Name != markName {
		return true, foreign
	}
	var found mark
	if json.NewDecoder(archive).Decode(&found) != nil {
		return false, nil
	}
	return true, durable.CheckFormat(path, found.Format, format)
}

// copyLayer checks the layer's size and digest on the way.
func copyLayer(ctx context.Context, to io.Writer, from *layout.Portable, layer image.Layer, copied func(int64)) error {
	stream, err := from.OpenLayer(ctx, layer)
	if err != nil {
		return err
	}
	defer stream.Close()
	const step = 4 << 20
	verifier := layer.Digest.Verifier()
	for left := layer.Size; left > 0 && ctx.Err() == nil; left -= step {
		n, err := io.CopyN(io.MultiWriter(to, verifier), stream, min(step, left))
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return fmt.Errorf("cannot copy the layer %s: %w", layer.Digest, err)
		}
		copied(n)
	}
	if ctx.Err() != nil {
		return fmt.Errorf("still copying the layer %s: %w", layer.Digest, ctx.Err())
	}
	if !verifier.Verified() {
		return image.Errorf(image.ErrCorrupt, "the layer %s is damaged at its source", layer.Digest)
	}
	return nil
}
