package wire

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/vmihailenco/msgpack/v5"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/scalar"
	"saltbridge/saltbridge/wait"
)

const (
	// KeepaliveInterval is the longest that the daemon is silent during a call.
	KeepaliveInterval = 10 * time.Second
	// silenceLimit is when a caller takes a silent daemon for hung.
	silenceLimit = 60 * time.Second
	// ReconnectTime is how long a call in progress waits for a daemon to come back.
	ReconnectTime     = 60 * time.Second
	reconnectInterval = 50 * time.Millisecond
	// mostHangUps outlasts a stopping daemon, which drops the connections that it
	// has just accepted. One that refuses this user drops them all.
	mostHangUps = 3
	// mostConnections ends a request that kills each daemon it reaches.
	mostConnections = 100
)

// ErrNotSent is a call that ended before it had reached a daemon.
var ErrNotSent = errors.New("the call was not sent")

var (
	errSilent = fmt.Errorf("the daemon has said nothing for %s", scalar.FormatDuration(silenceLimit))
	errHungUp = errors.New("it hangs up")
)

// Call sends a request and waits for its result. If the daemon restarts
// meanwhile, it sends the request again, which joins the job. It hands the
// result to use, and acknowledges its changes only if use succeeds.
func Call(ctx context.Context, socket string, request Request, onProgress func(op.Progress), use func(Result) error) error {
	request.V = Version
	var lost time.Time
	for attempt, connections := 1, 0; ; attempt++ {
		conn, err := dial(ctx, socket)
		if err != nil && lost.IsZero() && ctx.Err() != nil {
			return ErrNotSent
		}
		if err != nil && lost.IsZero() && (!errors.Is(err, errHungUp) || attempt == mostHangUps) {
			return unreachable(socket, err)
		}
		if err == nil {
			var result Result
			heard := false
			result, err = exchange(ctx, conn, request, func(progress op.Progress) {
				heard = true
				onProgress(progress)
			})
			if err == nil {
				defer conn.Close()
				return deliver(conn, request, result, use)
			}
			_ = conn.Close()
			connections++
			if heard || lost.IsZero() {
				lost = time.Now()
			}
		}
		if errors.Is(err, errSilent) || connections > mostConnections || !lost.IsZero() && time.Since(lost) > ReconnectTime {
			return op.Errorf(op.Unavailable, "lost the daemon at %s during %s, whose outcome is unknown: %w", socket, request.ID, err)
		}
		if !wait.Pause(ctx, reconnectInterval) {
			if lost.IsZero() {
				return ErrNotSent
			}
			return ctx.Err()
		}
	}
}

func unreachable(socket string, err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission), errors.Is(err, errHungUp) && os.Geteuid() != 0:
		return op.Errorf(op.Denied, "cannot use the daemon at %s, which serves only root and its own user: %w", socket, err)
	case errors.Is(err, errHungUp), errors.Is(err, errSilent):
		return op.Errorf(op.Unavailable, "cannot reach the daemon at %s (%w); see `systemctl status saltbridge`", socket, err)
	}
	return op.Errorf(op.Unavailable, "cannot reach the daemon at %s (%w); start it with `systemctl start saltbridge` or `saltbridge serve`, or use --local", socket, err)
}

func dial(ctx context.Context, path string) (*Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	// Behind systemd's socket, the handshake waits for the daemon to start.
	conn, err := open(socket, zmq4.Dealer, maxReplyBytes, silenceLimit)
	if err == nil {
		return conn, nil
	}
	_ = socket.Close()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, errSilent
	}
	return nil, fmt.Errorf("%w: %w", errHungUp, err)
}

func exchange(ctx context.Context, conn *Conn, request Request, onProgress func(op.Progress)) (Result, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	silence := time.AfterFunc(silenceLimit, func() { cancel(errSilent) })
	defer silence.Stop()

	err := conn.Send(request)
	for err == nil {
		var payload []byte
		if payload, err = conn.Receive(); err != nil {
			break
		}
		silence.Reset(silenceLimit)
		var reply struct {
			Result   `msgpack:",inline"`
			Progress *op.Progress `msgpack:"progress"`
		}
		if err = decodeReply(payload, &reply); err == nil && reply.Progress == nil {
			return reply.Result, nil
		} else if err == nil {
			onProgress(*reply.Progress)
		}
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return Result{}, err
}

// decodeReply trusts the daemon, which the caller chose.
func decodeReply(payload []byte, reply any) error {
	decoder := msgpack.NewDecoder(bytes.NewReader(payload))
	decoder.SetCustomStructTag("json")
	decoder.UseLooseInterfaceDecoding(true)
	return decoder.Decode(reply)
}

func deliver(conn *Conn, request Request, result Result, use func(Result) error) error {
	if err := use(result); err != nil {
		return err
	}
	if len(result.Changes) > 0 && !request.Test {
		// If this is lost, the next call only reports the changes again.
		_ = conn.Send(Request{V: Version, ID: request.ID, Ack: true})
	}
	return nil
}
