// Package gunzip reads gzip streams (RFC 1952 and 1951).
//
// Inflating is most of the work of taking a file from a registry, and the
// libraries that need no C take their input a byte at a time, since they must
// not read past the stream. This reader owns its source, and takes eight.
package gunzip

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
)

// The ways in which a stream can be wrong, besides io.ErrUnexpectedEOF.
var (
	errHeader   = errors.New("gzip: invalid header")
	errData     = errors.New("gzip: invalid compressed data")
	errChecksum = errors.New("gzip: invalid checksum")
)

const (
	// inSize and outSize are powers of two: a mask then shows the compiler that
	// an index is within its buffer.
	inSize  = 64 << 10
	outSize = 256 << 10
	// slack lets whole words be read and written past the last useful byte.
	slack = 32
	// window is how far back a match may reach.
	window   = 32 << 10
	maxMatch = 258
	// lookahead is more than the longest block header.
	lookahead = 1 << 10
)

// Reader gives the content of all members of a stream. A member's checksum is
// checked at its end, so only io.EOF vouches for what was read.
type Reader struct {
	source io.Reader
	// sourceErr is what followed the last byte of input.
	sourceErr error
	// next is the step that the stream is at.
	next func(*Reader) error
	err  error

	// bit is the position in the input, of which there are inEnd bytes.
	bit, inEnd int
	// Of the output, the current member's part begins at memberStart, and the
	// part that the caller has yet to get at unread.
	memberStart, unread, outEnd int
	checksum, size              uint32

	lastBlock   bool
	storedLeft  int
	tablesFixed bool

	literals  [literalTableSize]entry
	distances [distanceTableSize]entry
	in        [inSize + slack]byte
	out       [outSize + slack]byte
}

// NewReader reads source to its end.
func NewReader(source io.Reader) *Reader {
	return &Reader{source: source, next: (*Reader).readHeader}
}

func (r *Reader) Read(p []byte) (int, error) {
	for r.unread == r.outEnd {
		if r.err != nil {
			return 0, r.err
		}
		r.err = r.advance()
	}
	n := copy(p, r.out[r.unread:r.outEnd])
	r.unread += n
	return n, nil
}

// advance takes one step, and keeps its output only if it went well.
func (r *Reader) advance() error {
	if r.outEnd >= outSize-2*maxMatch {
		dropped := r.outEnd - window
		copy(r.out[:], r.out[dropped:r.outEnd])
		r.memberStart, r.unread, r.outEnd = max(r.memberStart-dropped, 0), window, window
	}
	r.fill()
	err := r.next(r)
	if r.overran() {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		if r.sourceErr != nil && r.sourceErr != io.EOF { //nolint:errorlint // A wrapped EOF is the source's own failure.
			err = r.sourceErr
		}
		r.outEnd = r.unread
		return err
	}
	r.checksum = crc32.Update(r.checksum, crc32.IEEETable, r.out[r.unread:r.outEnd])
	r.size += uint32(r.outEnd - r.unread)
	return nil
}

// fill provides lookahead bytes of input. Past the source's end they are
// arbitrary, so that only overran has to ask where that is.
func (r *Reader) fill() {
	if r.inEnd-r.bit/8 >= lookahead || r.sourceErr != nil {
		return
	}
	r.inEnd = copy(r.in[:], r.in[r.bit/8:r.inEnd])
	r.bit %= 8
	for r.inEnd < lookahead && r.sourceErr == nil {
		var n int
		n, r.sourceErr = r.source.Read(r.in[r.inEnd : inSize-lookahead])
		r.inEnd += n
	}
}

func (r *Reader) overran() bool { return r.bit > 8*r.inEnd }

// peek gives at least 57 bits.
func (r *Reader) peek() uint64 { return binary.LittleEndian.Uint64(r.in[r.bit/8:]) >> (r.bit % 8) }

func (r *Reader) take(count int) int {
	value := r.peek() & (1<<count - 1)
	r.bit += count
	return int(value)
}

func (r *Reader) alignToByte() { r.bit = (r.bit + 7) &^ 7 }

func (r *Reader) readHeader() error {
	const (
		magic                                      = 0x088b1f
		hasChecksum, hasExtra, hasName, hasComment = 2, 4, 8, 16
	)
	if r.take(24) != magic {
		return errHeader
	}
	flags := r.take(8)
	r.bit += 6 * 8 // the time, and how and where it was made
	if flags&hasExtra != 0 {
		for left := r.take(16); left > 0 && !r.overran(); left-- {
			r.fill()
			r.bit += 8
		}
	}
	for _, text := range []int{hasName, hasComment} {
		for more := flags&text != 0; more && !r.overran(); more = r.take(8) != 0 {
			r.fill()
		}
	}
	if flags&hasChecksum != 0 {
		r.bit += 16
	}
	r.memberStart, r.checksum, r.size = r.outEnd, 0, 0
	r.next = (*Reader).readBlockHeader
	return nil
}

func (r *Reader) readTrailer() error {
	r.alignToByte()
	if checksum, size := uint32(r.take(32)), uint32(r.take(32)); checksum != r.checksum || size != r.size {
		return errChecksum
	}
	if r.bit == 8*r.inEnd {
		return io.EOF
	}
	r.next = (*Reader).readHeader
	return nil
}
