package image

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

func FuzzManifest(f *testing.F) {
	config := ocispec.Descriptor{Digest: digest.FromString("{}")}
	platform := Platform{OS: "linux", Architecture: "amd64"}
	for _, document := range []any{
		ocispec.Manifest{Config: config, Layers: []ocispec.Descriptor{config}},
		ocispec.Index{Manifests: []ocispec.Descriptor{{Digest: config.Digest, Platform: &platform}}},
	} {
		data, err := json.Marshal(document)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		root := ocispec.Descriptor{Digest: digest.FromBytes(data)}
		identity, err := Identify(t.Context(), root, platform, func(_ context.Context, wanted ocispec.Descriptor, _ bool) ([]byte, error) {
			if wanted.Digest == root.Digest {
				return data, nil
			}
			return []byte("{}"), nil
		})
		for _, layer := range identity.Layers {
			if err == nil && strings.ContainsAny(layer.Digest.String(), "/.") {
				t.Fatalf("unsafe as a file name: %s", layer.Digest)
			}
		}
	})
}
