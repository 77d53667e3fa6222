// Package unpack turns a layer as it is stored into a checked tar stream.
package unpack

import (
	"context"
	"io"

	"saltbridge/saltbridge/image"

	"github.com/opencontainers/go-digest"
)

// Stream is a layer's tar stream. One goroutine downloads and hashes, a
// second decompresses, and the reader's own parses and writes.
type Stream struct {
	io.Reader
	layer        image.Layer
	source       io.Reader
	digester     digest.Digester
	stored       *readAhead
	unpacked     *readAhead
	decompressor io.Closer
}

type interruptible struct {
	io.Reader
	interrupt func()
}

// Interruptible returns a source whose blocked Read is ended by calling interrupt.
func Interruptible(source io.Reader, interrupt func()) io.Reader {
	return interruptible{source, interrupt}
}

// OpenLayer starts reading a layer as it is stored, and copies that to blob
// unless it is nil. The caller closes the stream.
func OpenLayer(
	ctx context.Context, source io.Reader, layer image.Layer, blob io.Writer, limits image.Limits, progress func(done int64),
) (*Stream, error) {
	s := &Stream{layer: layer, source: source, digester: layer.Digest.Algorithm().Digester()}
	var copies []io.Writer
	if !layer.DiffID {
		copies = append(copies, s.digester.Hash())
	}
	if blob != nil {
		copies = append(copies, blob)
	}
	copied := io.TeeReader(source, io.MultiWriter(copies...))
	s.stored = newReadAhead(Meter(ctx, copied, func(done int64, ended bool) error {
		progress(done)
		if !layer.DiffID && (done > layer.Size || ended && done < layer.Size) {
			return image.Errorf(image.ErrCorrupt, "got %d bytes, want %d", done, layer.Size)
		}
		return limits.CheckBytes(done)
	}))
	plain, err := Decompress(s.stored)
	if err != nil {
		s.Close()
		return nil, AsCorrupt(err)
	}
	s.decompressor = plain
	var unpacked io.Reader = corruptOnError{plain}
	if layer.DiffID {
		unpacked = io.TeeReader(unpacked, s.digester.Hash())
	}
	s.unpacked = newReadAhead(Meter(ctx, unpacked, func(done int64, _ bool) error { return limits.CheckBytes(done) }))
	s.Reader = s.unpacked
	return s, nil
}

// Verify reads what is left, and checks the digest. Decompressing all of it has
// the stream's own checksum vouch for the decompressor.
func (s *Stream) Verify() error {
	if _, err := io.Copy(io.Discard, s.unpacked); err != nil {
		return AsCorrupt(err)
	}
	if actual := s.digester.Digest(); actual != s.layer.Digest {
		return image.Errorf(image.ErrCorrupt, "got content with the digest %s, want %s", actual, s.layer.Digest)
	}
	return nil
}

// Close returns once the source is no longer read.
func (s *Stream) Close() {
	if source, ok := s.source.(interruptible); ok {
		source.interrupt()
	}
	if s.unpacked != nil {
		s.unpacked.stop()
		_ = s.decompressor.Close()
	}
	s.stored.stop()
}
