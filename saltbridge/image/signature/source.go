package signature

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/layout"
)

// maxListed bounds the manifests that one list has us download.
const maxListed = 1000

// Source is a registry's repository, or a layout.
type Source interface {
	// Attached gives visit each manifest, or list of manifests, that may be about
	// the subject, until it returns false.
	Attached(ctx context.Context, subject digest.Digest, visit func(document []byte) bool) error
	Fetch(ctx context.Context, descriptor ocispec.Descriptor, isManifest bool) ([]byte, error)
	Close() error
}

// InLayout makes a source of an open layout.
func InLayout(ctx context.Context, opened *layout.Layout) (Source, error) {
	if opened.IsDockerArchive() {
		return layoutSource{Layout: opened}, nil
	}
	index, err := opened.Index(ctx)
	return layoutSource{opened, index.Manifests}, err
}

type layoutSource struct {
	*layout.Layout
	entries []ocispec.Descriptor
}

func (l layoutSource) Attached(ctx context.Context, subject digest.Digest, visit func([]byte) bool) error {
	tag := subject.Algorithm().String() + "-" + subject.Encoded()
	for _, entry := range l.entries {
		name, stated := layout.NameOf(entry), entry.Annotations[subjectAnnotation]
		// cosign save and ORAS list signatures with no name, and so with no subject.
		if stated != subject.String() && !strings.Contains(name, tag) && (name != "" || stated != "") {
			continue
		}
		document, err := l.Fetch(ctx, entry, true)
		if errors.Is(err, image.ErrNotFound) {
			continue
		}
		if err != nil || !visit(document) {
			return err
		}
	}
	return nil
}

// search gives found each signature at the source, until it returns false. A
// part that cannot be read does not hide the others; its error comes at the end.
func search(ctx context.Context, source Source, subject digest.Digest, found func(Signature) bool) error {
	var failure error
	take := func(manifest []byte, err error) (more bool) {
		var signature *Signature
		if err == nil {
			signature, err = download(ctx, manifest, source.Fetch)
		}
		// A list outlives the signatures that were deleted from it.
		if !errors.Is(err, image.ErrNotFound) {
			failure = cmp.Or(failure, err)
		}
		return ctx.Err() == nil && (signature == nil || found(*signature))
	}
	err := source.Attached(ctx, subject, func(document []byte) bool {
		var list ocispec.Index
		if json.Unmarshal(document, &list) != nil || list.Manifests == nil {
			return take(document, nil)
		}
		taken := 0
		for _, entry := range list.Manifests {
			if !mayBeSignature(entry) {
				continue
			}
			if taken++; taken > maxListed {
				return take(nil, image.Errorf(image.ErrLimit, "more than %d signatures are listed for it; delete some", maxListed))
			}
			if !take(source.Fetch(ctx, entry, true)) {
				return false
			}
		}
		return true
	})
	return cmp.Or(ctx.Err(), err, failure)
}

// mayBeSignature allows for lists that give the type of the configuration, or none.
func mayBeSignature(entry ocispec.Descriptor) bool {
	kind := entry.ArtifactType
	return entry.Platform == nil && !isAttestation(entry.Annotations) &&
		(kind == "" || kind == ocispec.MediaTypeEmptyJSON || kind == oldArtifactType || strings.HasPrefix(kind, bundleTypePrefix))
}
