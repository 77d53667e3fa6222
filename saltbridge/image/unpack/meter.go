package unpack

import (
	"context"
	"errors"
	"fmt"
	"io"

	"saltbridge/saltbridge/image"

	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
)

// Meter returns a reader that stops with its context, or when check refuses the count so far.
func Meter(ctx context.Context, source io.Reader, check func(done int64, ended bool) error) *Metered {
	return &Metered{ctx: ctx, source: source, check: check}
}

// Metered is a reader that counts.
type Metered struct {
	ctx    context.Context
	source io.Reader
	check  func(done int64, ended bool) error
	done   int64
}

// Done is how many bytes were read.
func (m *Metered) Done() int64 { return m.done }

func (m *Metered) Read(p []byte) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, &streamError{fmt.Errorf("stopped after %d bytes: %w", m.done, err)}
	}
	n, err := m.source.Read(p)
	m.done += int64(n)
	ended := IsEnd(err)
	if refusal := m.check(m.done, ended); refusal != nil {
		return 0, &streamError{refusal}
	}
	if err != nil && !ended {
		err = &streamError{err}
	}
	return n, err
}

// streamError is an error that did not come from parsing, and so keeps its
// kind on its way through the parsers.
type streamError struct{ error }

func (e *streamError) Unwrap() error { return e.error }

// IsEnd does not take a download that broke with a wrapped EOF for the end.
func IsEnd(err error) bool { return err == io.EOF } //nolint:errorlint // see above

// AsCorrupt blames the image for a parser's error, unless it came from a Metered reader.
func AsCorrupt(err error) error {
	var known *streamError
	switch {
	case errors.As(err, &known):
		return err
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return image.Errorf(image.ErrLimit, "it needs a zstd window above the limit of %d bytes", maxWindow)
	case errors.Is(err, xz.ErrMemlimit):
		return image.Errorf(image.ErrLimit, "it needs an xz dictionary above the limit of %d bytes", maxWindow)
	}
	return image.Errorf(image.ErrCorrupt, "it is not a whole tar, zip or compressed file: %w", err)
}

// CorruptOnError passes the errors of a parser through AsCorrupt.
func CorruptOnError(parser io.Reader) io.Reader { return corruptOnError{parser} }

type corruptOnError struct{ io.Reader }

func (c corruptOnError) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	if err != nil && !IsEnd(err) {
		err = AsCorrupt(err)
	}
	return n, err
}
