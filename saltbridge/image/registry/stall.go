package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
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
