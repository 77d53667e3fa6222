package wire

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/go-zeromq/zmq4/security/null"
)

// maxReplyBytes is far above the changes of the largest image.
const maxReplyBytes = 1 << 30

// ErrEnvelope reports a message that is not an empty frame and one more.
var ErrEnvelope = errors.New("a message must be an empty frame and one msgpack map")

// Conn is one peer. One goroutine may Receive while any number Send.
type Conn struct {
	socket net.Conn
	zmtp   *zmq4.Conn
	guard  *guard
	// writing makes a message, or a heartbeat's answer, one unbroken write.
	writing sync.Mutex
}

// Accept shakes hands as the daemon. zmq4's own listener is not used, since
// there one silent peer blocks all the others.
func Accept(socket net.Conn) (*Conn, error) {
	return open(socket, zmq4.Router, MaxRequestBytes, stallTime)
}

func open(socket net.Conn, role zmq4.SocketType, limit uint64, patience time.Duration) (conn *Conn, err error) {
	defer catch(&err)
	if err := socket.SetDeadline(time.Now().Add(patience)); err != nil {
		return nil, err
	}
	guard := newGuard(socket, limit)
	zmtp, err := zmq4.Open(guard, null.Security(), role, nil, role == zmq4.Router, nil)
	if err != nil {
		return nil, err
	}
	conn = &Conn{socket: socket, zmtp: zmtp, guard: guard}
	guard.onCommand = conn.answerPing
	return conn, nil
}

// catch turns zmq4's panics on malformed input into that connection's error.
func catch(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("malformed ZeroMQ data: %v", cause)
	}
}

func (c *Conn) answerPing(command []byte) error {
	echo, isPing := pingContext(command)
	if !isPing {
		return nil
	}
	return c.write(func() error { return c.zmtp.SendCmd(zmq4.CmdPong, echo) })
}

// Receive returns the next message's payload. The connection can go on after
// ErrEnvelope, and after an OversizedError that says so.
func (c *Conn) Receive() (payload []byte, err error) {
	defer catch(&err)
	message, err := c.zmtp.RecvMsg()
	if err != nil {
		return nil, err
	}
	if len(message.Frames) != 2 || len(message.Frames[0]) != 0 {
		return message.Frames[len(message.Frames)-1], ErrEnvelope
	}
	return message.Frames[1], nil
}

// Send writes a Request, Progress or Result.
func (c *Conn) Send(message any) error {
	payload, err := encode(message)
	if err != nil {
		return fmt.Errorf("cannot encode a message: %w", err)
	}
	return c.write(func() error { return c.zmtp.SendMsg(zmq4.NewMsgFrom(nil, payload)) })
}

// write closes the connection on a failure, which may have cut a frame short.
func (c *Conn) write(send func() error) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	err := c.socket.SetWriteDeadline(time.Now().Add(stallTime))
	if err == nil {
		err = c.guard.inOneWrite(send)
	}
	if err != nil {
		_ = c.socket.Close()
	}
	return err
}

// Close ends the connection, and any Receive or Send in progress.
func (c *Conn) Close() error { return c.socket.Close() }
