package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"saltbridge/saltbridge/image"
)

var errStalled = errors.New("it stalled")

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
	timer := time.AfterFunc(g.limit, func() { cancel(fmt.Errorf("%w for %v", errStalled, g.limit)) })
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

func brokenDownload(s *server, cause string) *failure {
	return &failure{kind: image.ErrUnavailable, text: fmt.Sprintf("the download from %s broke off: %s", s.root.Host, cause),
		temporary: true}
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
	err = d.repository.try(d.ctx, d.repository.serversThat(canPull), func(s *server) *failure {
		if failed := d.repository.damage.foundAt(s, d.layer.Digest); failed != nil {
			return failed
		}
		if failed := d.connect(s); failed != nil {
			return failed
		}
		var err error
		if n, err = d.readBody(p); n == 0 {
			return brokenDownload(s, fmt.Sprintf("after %d of %d bytes: %s", d.offset, d.layer.Size, safeCause(err)))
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

// connect leaves the body at the offset. A server that cannot resume there is
// asked for the whole blob again, and what was already read of it is skipped.
func (d *download) connect(s *server) *failure {
	if d.offset > 0 {
		response, failed := d.get(s, fmt.Sprintf("bytes=%d-", d.offset))
		switch {
		case failed != nil && !refusesRange(failed.status):
			return failed
		case failed != nil:
		case isWhole(response):
			return d.skipToOffset(s, response)
		case d.resumes(response):
			d.body = response.Body
			return nil
		default:
			response.Body.Close()
		}
	}
	response, failed := d.get(s, "")
	if failed != nil {
		return failed
	}
	return d.skipToOffset(s, response)
}

func (d *download) get(s *server, byteRange string) (*http.Response, *failure) {
	// Without this, a server is free to compress the blob on its way.
	header := http.Header{"Accept-Encoding": {"identity"}}
	if byteRange != "" {
		header.Set("Range", byteRange)
	}
	return s.do(d.ctx, request{method: http.MethodGet, path: "blobs/" + d.layer.Digest.String(), header: header, byDigest: true})
}

func refusesRange(status int) bool {
	return status == http.StatusRequestedRangeNotSatisfiable || status == http.StatusBadRequest || status == http.StatusNotImplemented
}

func isWhole(response *http.Response) bool {
	return response.StatusCode != http.StatusPartialContent && response.Header.Get("Content-Range") == ""
}

// resumes reports whether the response goes on at the offset, in a blob of the right size.
func (d *download) resumes(response *http.Response) bool {
	span, total, _ := strings.Cut(response.Header.Get("Content-Range"), "/")
	return strings.HasPrefix(span, fmt.Sprintf("bytes %d-", d.offset)) &&
		(total == "*" || total == strconv.FormatInt(d.layer.Size, 10))
}

func (d *download) skipToOffset(s *server, response *http.Response) (failed *failure) {
	if isWhole(response) && response.ContentLength >= 0 && response.ContentLength != d.layer.Size {
		text := fmt.Sprintf("%s has %d bytes for %s, want %d", s.root.Host, response.ContentLength, d.layer.Digest, d.layer.Size)
		failed = &failure{kind: image.ErrCorrupt, text: text}
	} else if _, err := io.CopyN(io.Discard, response.Body, d.offset); err != nil {
		failed = brokenDownload(s, safeCause(err))
	}
	if failed != nil {
		response.Body.Close()
		return failed
	}
	d.body = response.Body
	return nil
}

func (d *download) Close() error {
	if d.body == nil {
		return nil
	}
	body := d.body
	d.body = nil
	return body.Close()
}
