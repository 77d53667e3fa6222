// Package ranges reads a remote file in order, faster than one connection can.
//
// A download starts as one stream. If the network proves to be what it waits
// for, the parts ahead are fetched side by side. They are only ever a shortcut:
// whatever goes wrong with one, the stream takes over, so retries and error
// messages are the stream's business alone.
package ranges

import (
	"context"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// File is a file on a server.
type File interface {
	// Stream reads at offset, from the connection of its last call if it still
	// has that. It gives at least one byte, or else an error that is final.
	Stream(ctx context.Context, p []byte, offset int64) (int, error)
	// Disconnect drops the stream's connection.
	Disconnect()
	// Ranges returns nil while no range should be asked for.
	Ranges() Fetch
	// Link is that of the server which the stream has reached.
	Link() *Link
}

// Link remembers that parts have paid off with a server. Their connections are
// then open, so the next download need not start slowly.
type Link struct{ proven atomic.Bool }

// Fetch makes one attempt to fill p from offset. Several run at once.
type Fetch func(ctx context.Context, p []byte, offset int64) error

const (
	// streamLead is left to the stream, which reads it while the parts connect.
	streamLead = 2 * PartSize
	// shortLead is enough where they need not connect.
	shortLead = PartSize
	// leastWait is how long the stream must have kept the reader waiting before
	// parts are tried. A server nearby is read faster without them.
	leastWait = 25 * time.Millisecond
)

// Reader reads a File to its end.
type Reader struct {
	ctx    context.Context
	cancel context.CancelFunc
	file   File
	size   int64

	// mu lets Close follow a Read that it has interrupted.
	mu     sync.Mutex
	offset int64
	// streaming says that the last bytes came from the stream.
	streaming bool
	// began is when the first bytes came. Since then, waited was spent in the stream.
	began  time.Time
	waited time.Duration

	// parts follow each other without a gap. The first may be partly read.
	parts []*part
	// width is how many parts this server is trusted with at once.
	width int
	// overtaken counts the parts in a row that the stream reached first.
	overtaken int
	// sharing says that the size is counted in the budget.
	sharing bool
}

// NewReader reads size bytes. If size is negative, it reads the stream alone,
// until that gives io.EOF. The caller closes the reader.
func NewReader(ctx context.Context, file File, size int64) *Reader {
	ctx, cancel := context.WithCancel(ctx)
	r := &Reader{ctx: ctx, cancel: cancel, file: file, size: size, width: MaxPartsPerFile, streaming: true}
	if size < 0 {
		r.size, r.width = math.MaxInt64, 0
	}
	return r
}

func (r *Reader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.offset >= r.size {
		return 0, io.EOF
	}
	if len(p) == 0 {
		return 0, nil
	}
	n, err := r.read(p)
	r.offset += int64(n)
	if err == io.EOF { //nolint:errorlint // A wrapped EOF is a failure.
		r.size = r.offset
	}
	if err != nil || r.offset == r.size {
		r.dropParts()
	} else {
		r.startParts()
	}
	return n, err
}

func (r *Reader) read(p []byte) (int, error) {
	for len(r.parts) > 0 && r.parts[0].offset <= r.offset {
		first := r.parts[0]
		switch {
		case r.streaming && !first.isDone():
			// Waiting for it could be for ever, if the server has one connection for each client.
			r.dropFirstPart()
			if r.overtaken++; r.overtaken > MaxPartsPerFile {
				r.width = 0
				r.dropParts()
			}
		case first.wait() != nil:
			r.width /= 2
			r.dropParts()
		default:
			return r.readPart(p, first), nil
		}
	}
	return r.readStream(p)
}

func (r *Reader) readPart(p []byte, first *part) int {
	if r.streaming {
		r.file.Disconnect()
		r.file.Link().proven.Store(true)
		r.streaming, r.overtaken = false, 0
	}
	n := copy(p, first.data[r.offset-first.offset:])
	if r.offset+int64(n) == first.end() {
		r.dropFirstPart()
	}
	return n
}

func (r *Reader) readStream(p []byte) (int, error) {
	end := r.size
	if len(r.parts) > 0 {
		end = r.parts[0].offset
	}
	start := time.Now()
	n, err := r.file.Stream(r.ctx, p[:min(int64(len(p)), end-r.offset)], r.offset)
	r.streaming = true
	if r.began.IsZero() {
		// A server that is slow to answer would be as slow to answer each part.
		r.began = time.Now()
	} else {
		r.waited += time.Since(start)
	}
	return n, err
}

// startParts fills the window ahead of the reader.
func (r *Reader) startParts() {
	next := r.offset
	switch {
	case len(r.parts) > 0:
		next = r.parts[len(r.parts)-1].end()
	case r.streaming:
		if next = r.firstPart(); next < 0 {
			return
		}
	}
	fetch := r.file.Ranges()
	if fetch == nil || r.width < leastParts {
		return
	}
	if !r.sharing {
		budget.join(r.size)
		r.sharing = true
	}
	for share := min(r.width, budget.share(r.size)); len(r.parts) < share && next < r.size && budget.take(); {
		length := min(PartSize, r.size-next)
		if next < streamLead {
			length /= 2 // a whole part would come after the stream has got there
		}
		r.parts = append(r.parts, startPart(r.ctx, fetch, next, length))
		next += length
	}
}

// firstPart says where parts should take over from the stream, or -1 for not yet.
func (r *Reader) firstPart() int64 {
	switch {
	case r.size-r.offset < streamLead+2*PartSize:
		return -1
	case r.offset < shortLead/4 && r.file.Link().proven.Load():
		return shortLead
	case r.waited < max(leastWait, time.Since(r.began)/2):
		return -1
	}
	return r.offset + streamLead
}

func (r *Reader) dropFirstPart() {
	r.parts[0].release()
	r.parts = r.parts[1:]
	budget.giveBack()
}

func (r *Reader) dropParts() {
	for len(r.parts) > 0 {
		r.dropFirstPart()
	}
	if r.sharing {
		budget.leave(r.size)
		r.sharing = false
	}
}

// Close ends every request. It may be called during a Read.
func (r *Reader) Close() error {
	r.cancel()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dropParts()
	r.file.Disconnect()
	return nil
}
