package registry

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/image"
)

// Attached gives visit what is attached to a digest, until it returns false: the
// manifest under cosign's tag, and the list of referrers in both its forms.
//
// It asks every server, since a mirror may have an image without its newest
// signatures. It fails only if none could answer.
func (r *Repository) Attached(ctx context.Context, subject digest.Digest, visit func(document []byte) bool) error {
	tag := subject.Algorithm().String() + "-" + subject.Encoded()
	var last error
	answered := false
	for _, s := range r.serversThat(canPull) {
		var failed error
		for _, path := range []string{"manifests/" + tag + ".sig", "referrers/" + subject.String(), "manifests/" + tag} {
			var document []byte
			err := r.try(ctx, []*server{s}, func(s *server) (f *failure) {
				document, f = s.getAttached(ctx, path)
				return f
			})
			if err == nil && document != nil && !visit(document) {
				return nil
			}
			if !errors.Is(err, image.ErrNotFound) {
				failed = cmp.Or(failed, err)
			}
		}
		answered, last = answered || failed == nil, failed
	}
	if answered {
		return nil
	}
	return last
}

// getAttached returns nothing from a server that does not know the request.
func (s *server) getAttached(ctx context.Context, path string) ([]byte, *failure) {
	header := acceptManifests
	isList := strings.HasPrefix(path, "referrers/")
	if isList {
		header = http.Header{"Accept": {ocispec.MediaTypeImageIndex}}
	}
	response, failed := s.do(ctx, request{method: http.MethodGet, path: path, header: header, byDigest: true})
	if failed != nil {
		// Registries without the referrers API refuse it in many ways.
		if isList && (failed.status == http.StatusNotImplemented || failed.status != 0 && !failed.temporary) {
			return nil, nil
		}
		return nil, failed
	}
	defer response.Body.Close()
	document, err := io.ReadAll(io.LimitReader(response.Body, image.MaxManifestBytes))
	if err != nil {
		return nil, brokenDownload(s, safeCause(err))
	}
	return document, nil
}
