package registry

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/image"
)

var acceptManifests = http.Header{"Accept": {strings.Join([]string{
	ocispec.MediaTypeImageIndex, ocispec.MediaTypeImageManifest,
	images.MediaTypeDockerSchema2ManifestList, images.MediaTypeDockerSchema2Manifest,
}, ", ")}}

// Root fetches the index or manifest that the query's reference names.
func (r *Repository) Root(ctx context.Context) (ocispec.Descriptor, []byte, error) {
	ref := r.query.Reference
	if ref.Digest != "" {
		return r.manifest(ctx, r.servers, ref.Digest.String(), ref.Digest)
	}
	return r.manifest(ctx, r.resolvers(), ref.Tag, "")
}

func (r *Repository) resolvers() []*server {
	return slices.DeleteFunc(slices.Clone(r.servers), func(s *server) bool { return !s.resolves })
}

// tagDigest asks what the tag means with a HEAD request, which registries do
// not count as a pull. It is one attempt, and empty when that tells nothing.
func (r *Repository) tagDigest(ctx context.Context) digest.Digest {
	servers := r.resolvers()
	if len(servers) == 0 {
		return ""
	}
	response, failed := servers[0].do(ctx, request{method: http.MethodHead, path: "manifests/" + r.query.Reference.Tag, header: acceptManifests})
	if failed != nil {
		return ""
	}
	defer response.Body.Close()
	return digest.Digest(response.Header.Get("Docker-Content-Digest"))
}

// manifest checks the content against want, unless that is empty.
func (r *Repository) manifest(ctx context.Context, servers []*server, name string, want digest.Digest) (descriptor ocispec.Descriptor, data []byte, err error) {
	err = r.try(ctx, servers, func(s *server) *failure {
		response, failed := s.do(ctx, request{method: http.MethodGet, path: "manifests/" + name, header: acceptManifests})
		if failed != nil {
			return failed
		}
		defer response.Body.Close()
		var err error
		if data, err = io.ReadAll(io.LimitReader(response.Body, image.MaxManifestBytes+1)); err != nil {
			return brokenDownload(s, err)
		}
		if descriptor, err = Describe(data, want); err != nil {
			return &failure{kind: err, text: fmt.Sprintf("cannot use what %s sent: %v", s.root.Host, err)}
		}
		return nil
	})
	return descriptor, data, err
}

// Describe checks an index or manifest against want, unless that is empty. It
// goes by the content, since proxies and file servers get the Content-Type wrong.
func Describe(data []byte, want digest.Digest) (ocispec.Descriptor, error) {
	if len(data) > image.MaxManifestBytes {
		return ocispec.Descriptor{}, image.Errorf(image.ErrLimit, "the manifest has more than %d bytes", image.MaxManifestBytes)
	}
	descriptor := ocispec.Descriptor{Digest: digest.FromBytes(data), Size: int64(len(data))}
	if want != "" {
		if descriptor.Digest = want.Algorithm().FromBytes(data); descriptor.Digest != want {
			return descriptor, image.Errorf(image.ErrCorrupt, "the manifest has the digest %s, want %s", descriptor.Digest, want)
		}
	}
	var index ocispec.Index
	if json.Unmarshal(data, &index) != nil || index.SchemaVersion == 0 {
		return descriptor, image.Errorf(image.ErrCorrupt, "that is not a manifest")
	}
	switch {
	case index.MediaType != "":
		descriptor.MediaType = index.MediaType
	case index.Manifests != nil:
		descriptor.MediaType = ocispec.MediaTypeImageIndex
	default:
		descriptor.MediaType = ocispec.MediaTypeImageManifest
	}
	return descriptor, nil
}

// Fetch is an image.FetchFunc.
func (r *Repository) Fetch(ctx context.Context, descriptor ocispec.Descriptor, isManifest bool) ([]byte, error) {
	if isManifest {
		_, data, err := r.manifest(ctx, r.servers, descriptor.Digest.String(), descriptor.Digest)
		return data, err
	}
	for {
		before := r.Rejections()
		data, err := r.readBlob(ctx, image.Layer{Digest: descriptor.Digest, Size: descriptor.Size})
		if err == nil || r.Rejections() == before {
			return data, err
		}
	}
}

func (r *Repository) readBlob(ctx context.Context, layer image.Layer) ([]byte, error) {
	blob, err := r.OpenCheckedLayer(ctx, layer)
	if err != nil {
		return nil, err
	}
	defer blob.Close()
	return io.ReadAll(io.LimitReader(blob, image.MaxManifestBytes))
}
