package ranges

import (
	"context"
	"sync"
)

// PartSize is how many bytes one request asks for.
const PartSize = 2 << 20

var buffers = sync.Pool{New: func() any { return new([PartSize]byte) }}

// part is a range that a goroutine fetches into memory.
type part struct {
	offset int64
	buffer *[PartSize]byte
	cancel context.CancelFunc
	// data and err may be read once done is closed.
	done chan struct{}
	data []byte
	err  error
}

func startPart(ctx context.Context, fetch Fetch, offset, length int64) *part {
	ctx, cancel := context.WithCancel(ctx)
	buffer := buffers.Get().(*[PartSize]byte)
	p := &part{offset: offset, buffer: buffer, data: buffer[:length], cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.err = fetch(ctx, p.data, offset)
	}()
	return p
}

func (p *part) end() int64 { return p.offset + int64(len(p.data)) }

func (p *part) isDone() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *part) wait() error {
	<-p.done
	return p.err
}

// release ends the request, and gives up the data.
func (p *part) release() {
	p.cancel()
	<-p.done
	buffers.Put(p.buffer)
}
