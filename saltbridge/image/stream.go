package image

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/image/gunzip"
)

// layerStream is a layer's tar stream. One goroutine downloads and hashes, a
// second decompresses, and the reader's own parses and writes.
type layerStream struct {
	io.Reader
	layer        Layer
	source       io.Reader
	digester     digest.Digester
	stored       *readAhead
	unpacked     *readAhead
	decompressor io.Closer
}

// interruptible is a stream whose blocked Read can be made to return.
type interruptible struct {
	io.Reader
	interrupt func()
}

func openLayerStream(ctx context.Context, source io.Reader, layer Layer, blob *os.File, limits limits, progress func(int64)) (*layerStream, error) {
	s := &layerStream{layer: layer, source: source, digester: layer.Digest.Algorithm().Digester()}
	var copies []io.Writer
	if !layer.DiffID {
		copies = append(copies, s.digester.Hash())
	}
	if blob != nil {
		copies = append(copies, &eagerWriter{file: blob})
	}
	s.stored = newReadAhead(&meteredReader{ctx: ctx, source: io.TeeReader(source, io.MultiWriter(copies...)), check: func(done int64, ended bool) error {
		progress(done)
		if !layer.DiffID && (done > layer.Size || ended && done < layer.Size) {
			return Errorf(ErrCorrupt, "got %d bytes, want %d", done, layer.Size)
		}
		return limits.checkBytes(done)
	}})
	plain, err := decompress(s.stored)
	if err != nil {
		s.close()
		return nil, asCorrupt(err)
	}
	s.decompressor = plain
	var unpacked io.Reader = corruptOnError{plain}
	if layer.DiffID {
		unpacked = io.TeeReader(unpacked, s.digester.Hash())
	}
	s.unpacked = newReadAhead(&meteredReader{ctx: ctx, source: unpacked, check: func(done int64, _ bool) error { return limits.checkBytes(done) }})
	s.Reader = s.unpacked
	return s, nil
}

// verify reads what is left, and checks the digest. Decompressing all of it has
// the stream's own checksum vouch for the decompressor.
func (s *layerStream) verify() error {
	if _, err := io.Copy(io.Discard, s.unpacked); err != nil {
		return asCorrupt(err)
	}
	if actual := s.digester.Digest(); actual != s.layer.Digest {
		return Errorf(ErrCorrupt, "got content with the digest %s, want %s", actual, s.layer.Digest)
	}
	return nil
}

func (s *layerStream) close() {
	if source, ok := s.source.(interruptible); ok {
		source.interrupt()
	}
	if s.unpacked != nil {
		s.unpacked.stop()
		_ = s.decompressor.Close()
	}
	s.stored.stop()
}

// decompress goes by the first bytes, as runtimes do: media types often lie.
func decompress(stored io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReader(stored)
	magic, err := buffered.Peek(4)
	switch {
	case err != nil && !isEnd(err):
		return nil, err
	case isGzip(magic):
		return io.NopCloser(gunzip.NewReader(buffered)), nil
	case isZstd(magic):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

func isGzip(magic []byte) bool { return bytes.HasPrefix(magic, []byte{0x1f, 0x8b, 0x08}) }

func isZstd(magic []byte) bool {
	const frame, skippableFrame = "\x28\xb5\x2f\xfd", "\x2a\x4d\x18"
	return len(magic) == 4 && (string(magic) == frame || magic[0]&0xf0 == 0x50 && string(magic[1:]) == skippableFrame)
}

// meteredReader stops with its context, or when check refuses the count so far.
type meteredReader struct {
	ctx    context.Context
	source io.Reader
	check  func(done int64, ended bool) error
	done   int64
}

func (m *meteredReader) Read(p []byte) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, &streamError{fmt.Errorf("stopped after %d bytes: %w", m.done, err)}
	}
	n, err := m.source.Read(p)
	m.done += int64(n)
	ended := isEnd(err)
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

// isEnd does not take a download that broke with a wrapped EOF for the end.
func isEnd(err error) bool { return err == io.EOF } //nolint:errorlint // see above

func asCorrupt(err error) error {
	var known *streamError
	switch {
	case errors.As(err, &known):
		return err
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return Errorf(ErrLimit, "it needs a zstd window above the limit of %d bytes", maxZstdWindow)
	}
	return Errorf(ErrCorrupt, "it is not a whole tar stream, plain, gzip or zstd: %w", err)
}

type corruptOnError struct{ io.Reader }

func (c corruptOnError) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	if err != nil && !isEnd(err) {
		err = asCorrupt(err)
	}
	return n, err
}
