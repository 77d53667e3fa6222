package registry

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/image"
)

const (
	referrersPath = "referrers/"
	maxPages      = 100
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
		last = nil
		for _, path := range []string{"manifests/" + tag + ".sig", referrersPath + subject.String(), "manifests/" + tag} {
			more, err := r.visitPages(ctx, s, path, visit)
			if !more {
				return nil
			}
			if !errors.Is(err, image.ErrNotFound) {
				last = cmp.Or(last, err)
			}
			// A server that has used up its retries would only do so again.
			if errors.Is(err, image.ErrUnavailable) && !s.answered.Load() {
				break
			}
		}
		answered = answered || last == nil
	}
	if answered {
		return nil
	}
	return last
}

func (r *Repository) visitPages(ctx context.Context, s *server, path string, visit func([]byte) bool) (more bool, err error) {
	page := request{method: http.MethodGet, path: path, header: acceptManifests, byDigest: true}
	if strings.HasPrefix(path, referrersPath) {
		page.header = http.Header{"Accept": {ocispec.MediaTypeImageIndex}}
	}
	for range maxPages {
		var document []byte
		var next string
		err := r.try(ctx, []*server{s}, func(s *server) (failed *failure) {
			document, next, failed = s.getPage(ctx, page)
			return failed
		})
		if err != nil || document == nil {
			return true, err
		}
		if more = visit(document); !more || next == "" {
			return more, nil
		}
		page.query = next
	}
	return true, image.Errorf(image.ErrLimit, "its referrers fill more than %d pages; delete some", maxPages)
}

// getPage also returns the query that leads to the next page, if there is one.
func (s *server) getPage(ctx context.Context, page request) (document []byte, next string, failed *failure) {
	response, failed := s.do(ctx, page)
	if failed != nil {
		// Registries without the referrers API refuse it in many ways.
		isUnknown := failed.status == http.StatusNotImplemented || failed.status != 0 && !failed.temporary
		if isUnknown && strings.HasPrefix(page.path, referrersPath) && page.query == "" {
			return nil, "", nil
		}
		return nil, "", failed
	}
	defer response.Body.Close()
	document, err := io.ReadAll(io.LimitReader(response.Body, image.MaxManifestBytes))
	if err != nil {
		return nil, "", brokenDownload(s, safeCause(err))
	}
	target, relation, _ := strings.Cut(strings.TrimPrefix(response.Header.Get("Link"), "<"), ">")
	if address, err := url.Parse(target); err == nil && strings.Contains(relation, "next") {
		next = address.RawQuery
	}
	return document, next, nil
}
