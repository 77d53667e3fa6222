package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"saltbridge/saltbridge/image"
)

// stallGuard gives every response a body that fails when the server falls silent.
type stallGuard struct {
	*http.Transport
	limit time.Duration
}

func (g stallGuard) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(request.Context())
	response, err := g.Transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		cancel(nil)
		return nil, err
	}
	timer := time.AfterFunc(g.limit, func() { cancel(fmt.Errorf("it stalled for %v", g.limit)) })
	timer.Stop()
	response.Body = &watchedBody{ReadCloser: response.Body, limit: g.limit, timer: timer, cancel: cancel}
	return response, nil
}

// watchedBody cancels its request when one Read takes too long. Time that the
// caller spends between reads does not count.
type watchedBody struct {
	io.ReadCloser
	limit  time.Duration
	timer  *time.Timer
	cancel context.CancelCauseFunc
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.limit)
	defer b.timer.Stop()
	return b.ReadCloser.Read(p)
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}

func brokenDownload(s *server, cause error) *failure {
	return &failure{kind: image.ErrUnavailable, text: fmt.Sprintf("the download from %s broke off: %v", s.root.Host, cause), passing: true}
}

// OpenLayer streams a blob, and resumes where a download broke or stalled. The
// caller checks the digest, and calls Reject if it is wrong.
func (r *Repository) OpenLayer(ctx context.Context, layer image.Layer) (io.ReadCloser, error) {
	return &download{ctx: ctx, repository: r, layer: layer}, nil
}

type download struct {
	ctx        context.Context
	repository *Repository
	layer      image.Layer
	offset     int64
	body       io.ReadCloser
}

// Read gives each call the full number of retries, so a download goes on for
// as long as it makes progress.
func (d *download) Read(p []byte) (n int, err error) {
	if d.offset >= d.layer.Size {
		return 0, io.EOF
	}
	p = p[:min(int64(len(p)), d.layer.Size-d.offset)]
	if len(p) == 0 {
		return 0, nil
	}
	if d.body != nil {
		if n, _ = d.readBody(p); n > 0 {
			return n, nil
		}
	}
	err = d.repository.try(d.ctx, d.repository.servers, func(s *server) *failure {
		if failed := d.repository.damage.foundAt(s, d.layer.Digest); failed != nil {
			return failed
		}
		if failed := d.connect(s); failed != nil {
			return failed
		}
		var err error
		if n, err = d.readBody(p); n == 0 {
			return brokenDownload(s, fmt.Errorf("after %d of %d bytes: %w", d.offset, d.layer.Size, err))
		}
		d.repository.damage.noteSender(s, d.layer.Digest, d.offset == int64(n))
		return nil
	})
	return n, err
}

// readBody drops the connection when it has failed.
func (d *download) readBody(p []byte) (int, error) {
	n, err := io.ReadAtLeast(d.body, p, 1)
	d.offset += int64(n)
	if err != nil {
		d.Close()
	}
	return n, err
}

func (d *download) connect(s *server) *failure {
	r := request{method: http.MethodGet, path: "blobs/" + d.layer.Digest.String()}
	if d.offset > 0 {
		r.header = http.Header{"Range": {fmt.Sprintf("bytes=%d-", d.offset)}}
	}
	response, failed := s.do(d.ctx, r) //nolint:bodyclose // Close closes it.
	if failed != nil {
		return failed
	}
	d.body = response.Body
	switch {
	case response.StatusCode == http.StatusPartialContent:
		if !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", d.offset)) {
			failed = brokenDownload(s, errors.New("it resumed at the wrong place"))
		}
	case response.ContentLength >= 0 && response.ContentLength != d.layer.Size:
		failed = &failure{kind: image.ErrCorrupt, text: fmt.Sprintf("%s has %d bytes for %s, want %d", s.root.Host, response.ContentLength, d.layer.Digest, d.layer.Size)}
	default:
		// A server that ignores Range starts over.
		if _, err := io.CopyN(io.Discard, d.body, d.offset); err != nil {
			failed = brokenDownload(s, err)
		}
	}
	if failed != nil {
		d.Close()
	}
	return failed
}

func (d *download) Close() error {
	if d.body == nil {
		return nil
	}
	body := d.body
	d.body = nil
	return body.Close()
}
