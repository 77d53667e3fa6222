package image

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// FetchFunc returns an index, a manifest or a configuration, reading at most
// MaxManifestBytes. isManifest is false for a configuration.
type FetchFunc func(ctx context.Context, descriptor ocispec.Descriptor, isManifest bool) ([]byte, error)

// Identify follows an index or manifest, Docker's or OCI's, down to the
// platform's image. It checks the digest of all that it fetches.
func Identify(ctx context.Context, root ocispec.Descriptor, platform Platform, fetch FetchFunc) (Identity, error) {
	descriptor := root
	for range maxIndexDepth {
		var document struct {
			SchemaVersion int                  `json:"schemaVersion"`
			ArtifactType  string               `json:"artifactType"`
			Manifests     []ocispec.Descriptor `json:"manifests"`
			Config        ocispec.Descriptor   `json:"config"`
			Layers        []ocispec.Descriptor `json:"layers"`
		}
		if err := fetchJSON(ctx, fetch, descriptor, true, &document); err != nil {
			return Identity{}, err
		}
		if document.SchemaVersion == 1 {
			return Identity{}, Errorf(ErrCorrupt, "its manifest has the obsolete schema 1; push it again with a current tool")
		}
		if document.Config.Digest == "" {
			var err error
			if descriptor, err = PickPlatform(document.Manifests, platform); err != nil {
				return Identity{}, err
			}
			continue
		}
		artifact := isArtifact(document.ArtifactType, document.Config)
		// An index that names the platform is believed, as runtimes do.
		if (descriptor.Platform == nil || !suits(*descriptor.Platform, platform)) && mayNamePlatform(document.Config, artifact) {
			var built Platform
			if err := fetchJSON(ctx, fetch, document.Config, false, &built); err != nil {
				return Identity{}, err
			}
			if err := CheckPlatform(built, platform); err != nil {
				return Identity{}, err
			}
		}
		identity := Identity{Digest: root.Digest, ID: document.Config.Digest}
		for _, blob := range document.Layers {
			layer := Layer{Digest: blob.Digest, Size: blob.Size}
			if artifact {
				layer.Packing = artifactPacking(blob)
			}
			identity.Layers = append(identity.Layers, layer)
		}
		if identity.IsArtifact() || artifact && document.Config.Size <= emptyConfigBytes {
			identity.ID = artifactID(descriptor.Digest)
		}
		return identity, identity.Validate()
	}
	return Identity{}, Errorf(ErrLimit, "its indexes nest more than %d deep", maxIndexDepth)
}

// CheckPlatform returns ErrNotFound unless an image built for have suits want.
func CheckPlatform(have, want Platform) error {
	if suits(have, want) {
		return nil
	}
	return Errorf(ErrNotFound, "it is built for %s, not for %s; use another tag, or give platform", FormatPlatform(have), FormatPlatform(want))
}

func fetchJSON(ctx context.Context, fetch FetchFunc, descriptor ocispec.Descriptor, isManifest bool, into any) error {
	if err := checkDigest(descriptor.Digest); err != nil {
		return err
	}
	if descriptor.Size > MaxManifestBytes {
		return Errorf(ErrLimit, "%s has %d bytes; the limit for a manifest or configuration is %d",
			descriptor.Digest, descriptor.Size, MaxManifestBytes)
	}
	data, err := fetch(ctx, descriptor, isManifest)
	if err != nil {
		return err
	}
	if actual := descriptor.Digest.Algorithm().FromBytes(data); actual != descriptor.Digest {
		return Errorf(ErrCorrupt, "got content with the digest %s, want %s", actual, descriptor.Digest)
	}
	if err := json.Unmarshal(data, into); err != nil {
		return Errorf(ErrCorrupt, "cannot parse %s: %w", descriptor.Digest, err)
	}
	return nil
}

// PickPlatform prefers the closest variant, then an entry with no platform.
func PickPlatform(manifests []ocispec.Descriptor, want Platform) (ocispec.Descriptor, error) {
	var best *ocispec.Descriptor
	var others []string
	order := platforms.Only(want)
	for _, candidate := range manifests {
		switch have := candidate.Platform; {
		case have != nil && !suits(*have, want):
			if have.OS != "unknown" { // build attestations
				others = append(others, FormatPlatform(*have))
			}
		case best == nil, have != nil && (best.Platform == nil || order.Less(*have, *best.Platform)):
			best = &candidate
		}
	}
	if best != nil {
		return *best, nil
	}
	if len(others) == 0 {
		return ocispec.Descriptor{}, Errorf(ErrNotFound, "its index lists no image")
	}
	slices.Sort(others)
	return ocispec.Descriptor{}, Errorf(ErrNotFound, "it has no image for %s, only for %s",
		FormatPlatform(want), strings.Join(slices.Compact(others), ", "))
}
