// Package unpack turns a layer as it is stored into a checked tar stream.
package unpack

import (
	"bufio"
	"context"
	"io"
	"os"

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
	compressed   bool
	// spool holds a zip file or a plain file while it is read.
	spool *os.File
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
		sized := !layer.DiffID && layer.Size != image.UnknownSize
		if sized && (done > layer.Size || ended && done < layer.Size) {
			return image.Errorf(image.ErrCorrupt, "got %d bytes, want %d", done, layer.Size)
		}
		return limits.CheckBytes(done)
	}))
	plain, err := s.decompress()
	if err != nil {
		defer s.Close()
		return nil, s.Blame(AsCorrupt(err))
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

func (s *Stream) decompress() (io.ReadCloser, error) {
	if s.layer.Packing.Form == image.AsIs {
		return io.NopCloser(s.stored), nil
	}
	stored := bufio.NewReader(s.stored)
	magic, _ := stored.Peek(MagicBytes) // Decompress meets the same error
	s.compressed = IsCompressed(magic)
	return Decompress(stored)
}

// Verify reads what is left, and checks the digest. Decompressing all of it has
// the stream's own checksum vouch for the decompressor.
func (s *Stream) Verify() error {
	_, err := io.Copy(io.Discard, s.unpacked)
	if s.layer.IsPacked() && isPadding(err) {
		// The decompressor has stopped, and the hash still needs the rest.
		_, err = io.Copy(io.Discard, s.stored)
	}
	if err != nil {
		return AsCorrupt(err)
	}
	return s.checkDigest()
}

func (s *Stream) checkDigest() error {
	actual := s.digester.Digest()
	switch {
	case actual == s.layer.Digest:
		return nil
	case s.layer.Size == image.UnknownSize:
		return Mismatch(actual, s.layer.Digest)
	}
	return image.Errorf(image.ErrCorrupt, "got content with the digest %s, want %s", actual, s.layer.Digest)
}

// Mismatch is the error of an archive that is not the wanted one.
func Mismatch(actual, wanted digest.Digest) error {
	return image.Errorf(image.ErrCorrupt, "it has the hash %s, want %s; check that archive and archive_hash are of the same release",
		actual, wanted)
}

// Close returns once the source is no longer read.
func (s *Stream) Close() {
	if source, ok := s.source.(interruptible); ok {
		source.interrupt()
	}
	s.stopUnpacking()
	s.stored.stop()
	if s.spool != nil {
		_ = s.spool.Close() // its content is not needed
	}
}

func (s *Stream) stopUnpacking() {
	if s.unpacked != nil {
		s.unpacked.stop()
		_ = s.decompressor.Close()
		s.unpacked = nil
	}
}
