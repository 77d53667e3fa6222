package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"
)

// ZMTP's framing: https://rfc.zeromq.org/spec/23/
const (
	greetingSize = 64
	flagMore     = 1
	flagLong     = 2
	flagCommand  = 4
)

const (
	maxCommandBytes = 4 << 10
	maxFrames       = 8
	// skipFactor times the limit is the most that is read and dropped to keep
	// the connection after an oversized message.
	skipFactor = 8
	// headBytes of an oversized frame are searched for the request's id.
	headBytes = 512
	headWait  = time.Second
	// stallTime bounds the handshake, a write, and a message once it has begun.
	stallTime = 30 * time.Second
)

// OversizedError reports a message that was not read.
type OversizedError struct {
	// ID is the request's id, if it could be found.
	ID          string
	Size, Limit uint64
	// Skipped is true when the connection can go on.
	Skipped bool
}

func (e *OversizedError) Error() string {
	return fmt.Sprintf("the message has %d bytes, more than the limit of %d MiB", e.Size, e.Limit>>20)
}

// guard stands between the socket and zmq4, which allocates whatever a frame
// header declares and hands heartbeats over as data. It passes on only headers
// that it has checked, and takes commands out of the stream once onCommand is set.
type guard struct {
	net.Conn
	source    *bufio.Reader
	limit     uint64
	onCommand func(body []byte) error
	// gathered is set during inOneWrite.
	gathered *bufio.Writer

	header []byte // checked, and not yet passed on
	body   uint64 // bytes to pass on after it
	frames int    // in this message so far
	bytes  uint64
}

func newGuard(conn net.Conn, limit uint64) *guard {
	return &guard{Conn: conn, source: bufio.NewReader(conn), limit: limit, body: greetingSize}
}

// inOneWrite gathers what send writes. zmq4 writes each header and body by
// itself, which would wake the peer four times for one message.
func (g *guard) inOneWrite(send func() error) error {
	g.gathered = bufio.NewWriter(g.Conn)
	defer func() { g.gathered = nil }()
	if err := send(); err != nil {
		return err
	}
	return g.gathered.Flush()
}

func (g *guard) Write(p []byte) (int, error) {
	if g.gathered != nil {
		return g.gathered.Write(p)
	}
	return g.Conn.Write(p)
}

func (g *guard) Read(p []byte) (int, error) {
	for len(g.header) == 0 && g.body == 0 {
		if err := g.nextFrame(); err != nil {
			return 0, err
		}
	}
	if len(g.header) > 0 {
		n := copy(p, g.header)
		g.header = g.header[n:]
		return n, nil
	}
	n, err := g.source.Read(p[:min(uint64(len(p)), g.body)])
	g.body -= uint64(n)
	return n, err
}

func (g *guard) nextFrame() error {
	if g.onCommand != nil && g.frames == 0 {
		if err := g.awaitMessage(); err != nil {
			return err
		}
	}
	header, size, err := g.readHeader()
	if err != nil {
		return err
	}
	more, command := header[0]&flagMore != 0, header[0]&flagCommand != 0
	switch {
	case (command || g.onCommand == nil) && (size > maxCommandBytes || more):
		return fmt.Errorf("a command of %d bytes is malformed or too long", size)
	case command && g.onCommand != nil:
		body := make([]byte, size)
		if _, err := io.ReadFull(g.source, body); err != nil {
			return err
		}
		return g.onCommand(body)
	case g.frames == maxFrames:
		return fmt.Errorf("a message has more than %d frames", maxFrames)
	case size > g.limit-g.bytes:
		return g.refuse(size, more)
	}
	g.header, g.body = header, size
	if g.frames, g.bytes = g.frames+1, g.bytes+size; !more {
		g.frames, g.bytes = 0, 0
	}
	return nil
}

// awaitMessage has no deadline: a caller is silent for as long as its job runs.
func (g *guard) awaitMessage() error {
	if err := g.SetReadDeadline(time.Time{}); err != nil {
		return err
	}
	if _, err := g.source.Peek(1); err != nil {
		return err
	}
	return g.SetReadDeadline(time.Now().Add(stallTime))
}

func (g *guard) readHeader() (header []byte, size uint64, err error) {
	header = make([]byte, 9)
	if _, err := io.ReadFull(g.source, header[:2]); err != nil {
		return nil, 0, err
	}
	if header[0]&flagLong == 0 {
		return header[:2], uint64(header[1]), nil
	}
	if _, err := io.ReadFull(g.source, header[2:]); err != nil {
		return nil, 0, err
	}
	return header, binary.BigEndian.Uint64(header[1:]), nil
}

func (g *guard) refuse(size uint64, more bool) error {
	g.frames, g.bytes = 0, 0
	refusal := &OversizedError{Size: size, Limit: g.limit}
	skippable := !more && size <= skipFactor*g.limit
	if !skippable {
		if err := g.SetReadDeadline(time.Now().Add(headWait)); err != nil {
			return err
		}
	}
	head, _ := g.source.Peek(int(min(size, headBytes))) // whatever came is searched
	refusal.ID = peekID(head)
	if skippable {
		_, err := g.source.Discard(int(size))
		refusal.Skipped = err == nil
	}
	return refusal
}

// pingContext returns what the PONG must echo.
func pingContext(command []byte) (echo []byte, isPing bool) {
	const timeToLiveSize = 2
	rest, ok := bytes.CutPrefix(command, []byte("\x04PING"))
	if !ok || len(rest) < timeToLiveSize {
		return nil, false
	}
	return rest[timeToLiveSize:], true
}
