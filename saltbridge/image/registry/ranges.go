package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"saltbridge/saltbridge/image/keychain"
	"saltbridge/saltbridge/image/ranges"
)

var errWrongRange = errors.New("the answer is not the range that was asked for")

// Ranges implements ranges.File.
func (d *download) Ranges() ranges.Fetch {
	if paused := d.pause.Load(); d.rangesRefused.Load() || paused != nil && time.Now().Before(paused.until) {
		return nil
	}
	return d.fetch
}

// Link implements ranges.File.
func (d *download) Link() *ranges.Link { return d.link }

// rangesLike returns nil unless the response offers ranges.
//
// A range repeats the request that the response answers, which is the one after
// any redirect. That spares the registry, and has only the headers that this
// address may get. When its signature or token expires, the stream gets another.
func (d *download) rangesLike(s *server, response *http.Response) ranges.Fetch {
	offered := response.Header.Get("Accept-Ranges") == "bytes" || !isWhole(response)
	if !offered || d.repository.damage.forbidsRanges(d.name) {
		return nil
	}
	model, size := response.Request, d.size
	return func(ctx context.Context, p []byte, offset int64) error {
		request := model.Clone(ctx)
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+int64(len(p))-1))
		response, err := s.transport.RoundTrip(request)
		if err != nil {
			return err
		}
		if response.StatusCode/100 != 2 {
			return d.noteRefusal(s, response)
		}
		defer response.Body.Close()
		if !startsAt(response, offset, size) {
			d.rangesRefused.Store(true)
			return errWrongRange
		}
		if _, err := io.ReadFull(response.Body, p); err != nil {
			return err
		}
		// A connection is used again only if its answer was read to the end.
		_, _ = response.Body.Read(make([]byte, 1))
		d.repository.damage.noteRange(d.name)
		return nil
	}
}

func (d *download) noteRefusal(s *server, response *http.Response) *failure {
	failed := describeRefusal(response, keychain.Login{}, nil)
	switch {
	case refusesRange(failed.status):
		d.rangesRefused.Store(true)
	case failed.retryAfter > 0:
		d.pause.Store(&pause{server: s, until: time.Now().Add(failed.retryAfter), cause: *failed})
	}
	return failed
}

// pause is a server's wish not to be asked for a while.
type pause struct {
	server *server
	until  time.Time
	cause  failure
}

// leftAt gives the server's answer again, with what is left of the pause, or else nil.
func (p *pause) leftAt(s *server) *failure {
	if p == nil || p.server != s || !time.Now().Before(p.until) {
		return nil
	}
	failed := p.cause
	failed.retryAfter = time.Until(p.until).Truncate(time.Second) + time.Second
	return &failed
}
