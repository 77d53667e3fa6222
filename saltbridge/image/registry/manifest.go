package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/image"
)

var acceptManifests = http.Header{"Accept": {strings.Join([]string{
	ocispec.MediaTypeImageIndex, ocispec.MediaTypeImageManifest,
	images.MediaTypeDockerSchema2ManifestList, images.MediaTypeDockerSchema2Manifest,
	"*/*",
}, ", ")}}

// Root returns the index or manifest that the query's reference names.
func (r *Repository) Root(ctx context.Context) (ocispec.Descriptor, []byte, error) {
	return r.root(ctx, "")
}

// root asks for the digest first, with a HEAD request, which registries do not
// count as a pull. It gives no data if the digest is the known one.
//
// It asks even about a digest whose manifest the host has, to learn that this
// repository has it too, and lets us in.
func (r *Repository) root(ctx context.Context, known digest.Digest) (descriptor ocispec.Descriptor, data []byte, err error) {
	ref := r.query.Reference
	name, servers := ref.Tag, r.serversThat(canResolve)
	if ref.Digest != "" {
		name, servers = ref.Digest.String(), r.serversThat(canPull)
	}
	if ref.Digest != "" && ref.Digest != known && r.settings.Manifests.Find(ctx, ref.Digest) == nil {
		return r.manifest(ctx, ref.Digest) // No answer to HEAD could spare the GET.
	}
	err = r.try(ctx, servers, func(s *server) *failure {
		current, failed := s.headManifest(ctx, name, ref.Digest)
		if failed != nil {
			return failed
		}
		if current != "" && current == known {
			descriptor, data = ocispec.Descriptor{Digest: known}, nil
			return nil
		}
		if data = r.settings.Manifests.Find(ctx, current); data != nil {
			if descriptor, err = Describe(data, current); err == nil {
				return nil
			}
		}
		if s.capabilities&canPull == 0 && current != "" {
			descriptor, data = ocispec.Descriptor{Digest: current}, nil
			return nil
		}
		descriptor, data, failed = s.getManifest(ctx, name, ref.Digest)
		return failed
	})
	if err == nil && data == nil && descriptor.Digest != known {
		// The server that said what the tag means may not be pulled from.
		return r.manifest(ctx, descriptor.Digest)
	}
	return descriptor, data, err
}

// headManifest returns no digest and no failure where a GET may tell more: some
// servers do not answer HEAD properly, and only a GET's refusal has a reason.
func (s *server) headManifest(ctx context.Context, name string, want digest.Digest) (digest.Digest, *failure) {
	response, failed := s.do(ctx, request{method: http.MethodHead, path: "manifests/" + name, header: acceptManifests,
		byDigest: want != ""})
	if failed == nil {
		defer response.Body.Close()
		return cmp.Or(want, statedDigest(response)), nil
	}
	switch failed.status {
	case 0, http.StatusUnauthorized, http.StatusTooManyRequests:
		return "", failed
	}
	if failed.retryAfter > 0 {
		return "", failed
	}
	return "", nil
}

func statedDigest(response *http.Response) digest.Digest {
	stated, err := digest.Parse(response.Header.Get("Docker-Content-Digest"))
	if err != nil {
		return ""
	}
	return stated
}

// getManifest checks the content against want, or else against the digest that
// the server states, and keeps it.
func (s *server) getManifest(ctx context.Context, name string, want digest.Digest) (ocispec.Descriptor, []byte, *failure) {
	response, failed := s.do(ctx, request{method: http.MethodGet, path: "manifests/" + name, header: acceptManifests,
		byDigest: want != ""})
	if failed != nil {
		return ocispec.Descriptor{}, nil, failed
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, image.MaxManifestBytes+1))
	if err != nil {
		return ocispec.Descriptor{}, nil, brokenDownload(s, safeCause(err))
	}
	descriptor, err := Describe(data, cmp.Or(want, statedDigest(response)))
	if isSchema1(data) {
		err = image.Errorf(image.ErrCorrupt, "its manifest has the obsolete schema 1; push it again with a current tool")
	}
	if err != nil {
		return descriptor, nil, &failure{kind: err, text: fmt.Sprintf("cannot use what %s sent: %v", s.root.Host, err)}
	}
	s.settings.Manifests.Keep(descriptor.Digest, data)
	return descriptor, data, nil
}

// isSchema1 is asked first, since a signed manifest's digest is not its content's.
func isSchema1(data []byte) bool {
	var versioned specs.Versioned
	return json.Unmarshal(data, &versioned) == nil && versioned.SchemaVersion == 1
}

// manifest fetches an index or manifest by its digest.
func (r *Repository) manifest(ctx context.Context, want digest.Digest) (descriptor ocispec.Descriptor, data []byte, err error) {
	err = r.try(ctx, r.serversThat(canPull), func(s *server) (failed *failure) {
		descriptor, data, failed = s.getManifest(ctx, want.String(), want)
		return failed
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
	if err := descriptor.Digest.Validate(); err != nil {
		return nil, image.Errorf(image.ErrCorrupt, "it names the digest %.80q: %w", descriptor.Digest, err)
	}
	if data := r.settings.Manifests.Find(ctx, descriptor.Digest); data != nil {
		return data, nil
	}
	if isManifest {
		_, data, err := r.manifest(ctx, descriptor.Digest)
		return data, err
	}
	for {
		before := r.Rejections()
		data, err := r.readBlob(ctx, image.Layer{Digest: descriptor.Digest, Size: descriptor.Size})
		if err == nil {
			r.settings.Manifests.Keep(descriptor.Digest, data)
		}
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
