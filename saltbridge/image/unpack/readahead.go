package unpack

import (
	"io"
	"sync"
)

const (
	bufferSize   = 256 << 10
	buffersAhead = 8
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// readAhead reads its source in a goroutine of its own.
type readAhead struct {
	filled   chan chunk
	current  chunk
	stopping chan struct{}
}

type chunk struct {
	buffer *[bufferSize]byte
	unread []byte
	err    error
}

func newReadAhead(source io.Reader) *readAhead {
	r := &readAhead{filled: make(chan chunk, buffersAhead), stopping: make(chan struct{})}
	go func() {
		defer close(r.filled)
		for {
			next := fill(source)
			select {
			case r.filled <- next:
				if next.err != nil {
					return
				}
			case <-r.stopping:
				return
			}
		}
	}()
	return r
}

func fill(source io.Reader) chunk {
	next := chunk{buffer: buffers.Get().(*[bufferSize]byte)}
	size := 0
	for size < bufferSize && next.err == nil {
		var n int
		n, next.err = source.Read(next.buffer[size:])
		size += n
	}
	next.unread = next.buffer[:size]
	return next
}

func (r *readAhead) Read(p []byte) (int, error) {
	for len(r.current.unread) == 0 {
		if r.current.buffer != nil {
			buffers.Put(r.current.buffer)
			r.current.buffer = nil
		}
		if r.current.err != nil {
			return 0, r.current.err
		}
		r.current = <-r.filled
	}
	n := copy(p, r.current.unread)
	r.current.unread = r.current.unread[n:]
	return n, nil
}

// stop returns once the source is no longer read. Read must not follow.
func (r *readAhead) stop() {
	close(r.stopping)
	for range r.filled {
	}
}
