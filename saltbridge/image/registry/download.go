package registry

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/ranges"
)

func brokenDownload(s *server, cause string) *failure {
	return &failure{kind: image.ErrUnavailable, text: fmt.Sprintf("the download from %s broke off: %s", s.root.Host, cause),
		temporary: true}
}

// OpenLayer streams a blob, and resumes where a download broke or stalled. The
// caller checks the digest, and calls Reject if it is wrong.
func (r *Repository) OpenLayer(ctx context.Context, layer image.Layer) (io.ReadCloser, error) {
	blob := &download{repository: r, name: layer.Digest, size: layer.Size}
	blob.get = func(ctx context.Context, s *server, header http.Header) (*http.Response, *failure) {
		return s.do(ctx, request{method: http.MethodGet, path: "blobs/" + layer.Digest.String(), header: header, byDigest: true})
	}
	return ranges.NewReader(ctx, blob, layer.Size), nil
}

// download is a ranges.File on any of a repository's servers.
type download struct {
	repository *Repository
	name       digest.Digest
	// size is negative while it is not known.
	size int64
	// get makes one attempt. Any response is a 2xx.
	get func(context.Context, *server, http.Header) (*http.Response, *failure)

	// body, if there is one, stands at offset.
	body   io.ReadCloser
	offset int64

	// fetch asks for a range where the stream last came from.
	fetch         ranges.Fetch
	link          *ranges.Link
	rangesRefused atomic.Bool
	// pause is the last that a server asked for in answer to a range.
	pause atomic.Pointer[pause]
}

// Stream gives each call the full number of retries, so a download goes on for
// as long as it makes progress.
func (d *download) Stream(ctx context.Context, p []byte, offset int64) (n int, err error) {
	// The reader may not know the size, if only a later answer told it.
	if d.offset = offset; offset == d.size {
		return 0, io.EOF
	}
	if d.body != nil {
		if n, err = d.readBody(p); n > 0 {
			return n, nil
		}
		if d.size < 0 && isEnd(err) {
			return 0, io.EOF
		}
	}
	err = d.connectToAny(ctx, func(s *server) *failure {
		var err error
		if n, err = d.readBody(p); n == 0 && (d.size >= 0 || !isEnd(err)) {
			return brokenDownload(s, d.progressText()+": "+safeCause(err))
		}
		return nil
	})
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func isEnd(err error) bool { return err == io.EOF } //nolint:errorlint // A wrapped EOF is a failure.

func (d *download) progressText() string {
	if d.size < 0 {
		return fmt.Sprintf("after %d bytes", d.offset)
	}
	return fmt.Sprintf("after %d of %d bytes", d.offset, d.size)
}

// connectToAny tries the servers until one connects, and passes confirm.
func (d *download) connectToAny(ctx context.Context, confirm func(*server) *failure) error {
	damage, fromStart := &d.repository.damage, d.offset == 0
	return d.repository.try(ctx, d.repository.serversThat(canPull), func(s *server) *failure {
		if failed := damage.foundAt(s, d.name); failed != nil {
			return failed
		}
		if failed := d.pause.Load().leftAt(s); failed != nil {
			return failed
		}
		if failed := d.connect(ctx, s); failed != nil {
			return failed
		}
		if failed := confirm(s); failed != nil {
			return failed
		}
		damage.noteSender(s, d.name, fromStart)
		return nil
	})
}

// readBody drops the connection when it has failed.
func (d *download) readBody(p []byte) (int, error) {
	n, err := io.ReadAtLeast(d.body, p, 1)
	if err != nil {
		d.Disconnect()
	}
	return n, err
}

// connect leaves the body at the offset. A server that cannot resume there is
// asked for the whole blob again, and what was already read of it is skipped.
func (d *download) connect(ctx context.Context, s *server) *failure {
	// Without this, a server is free to compress the blob on its way.
	header := http.Header{"Accept-Encoding": {"identity"}}
	if d.offset > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-", d.offset))
		response, failed := d.get(ctx, s, header)
		switch {
		case failed != nil && !refusesRange(failed.status):
			return failed
		case failed != nil:
		case isWhole(response):
			return d.skipToOffset(s, response)
		case startsAt(response, d.offset, d.size):
			d.adopt(s, response)
			return nil
		default:
			response.Body.Close()
		}
		header.Del("Range")
	}
	response, failed := d.get(ctx, s, header)
	if failed != nil {
		return failed
	}
	return d.skipToOffset(s, response)
}

func refusesRange(status int) bool {
	return status == http.StatusRequestedRangeNotSatisfiable || status == http.StatusBadRequest || status == http.StatusNotImplemented
}

func isWhole(response *http.Response) bool {
	return response.StatusCode != http.StatusPartialContent && response.Header.Get("Content-Range") == ""
}

// startsAt reports whether the response is a range from offset, of a file of that size.
func startsAt(response *http.Response, offset, size int64) bool {
	span, total, _ := strings.Cut(response.Header.Get("Content-Range"), "/")
	return strings.HasPrefix(span, fmt.Sprintf("bytes %d-", offset)) &&
		(size < 0 || total == "*" || total == strconv.FormatInt(size, 10))
}

func (d *download) skipToOffset(s *server, response *http.Response) (failed *failure) {
	if length := response.ContentLength; isWhole(response) && length >= 0 && d.size >= 0 && length != d.size {
		text := fmt.Sprintf("%s has %d bytes for %s, want %d", s.root.Host, length, d.name, d.size)
		failed = &failure{kind: image.ErrCorrupt, text: text}
	} else if _, err := io.CopyN(io.Discard, response.Body, d.offset); err != nil {
		failed = brokenDownload(s, safeCause(err))
	}
	if failed != nil {
		response.Body.Close()
		return failed
	}
	if d.size < 0 && d.offset == 0 && isWhole(response) {
		d.size = response.ContentLength
	}
	d.adopt(s, response)
	return nil
}

func (d *download) adopt(s *server, response *http.Response) {
	d.body, d.fetch, d.link = response.Body, d.rangesLike(s, response), &s.link
}

// Disconnect implements ranges.File.
func (d *download) Disconnect() {
	if d.body != nil {
		_ = d.body.Close() // It was only read.
		d.body = nil
	}
}
