package daemon

import (
	"sync"
	"time"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/wire"
)

// reporter sends one call's progress, and repeats it while there is no news,
// so that the caller can tell a long job from a hung daemon.
type reporter struct {
	conn *wire.Conn
	id   string

	mu        sync.Mutex // guards what follows, and is held while sending
	last      op.Progress
	keepalive *time.Timer
	stopped   bool
}

func startReporter(conn *wire.Conn, id string) *reporter {
	r := &reporter{conn: conn, id: id, last: op.Progress{Message: "working"}}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keepalive = time.AfterFunc(wire.KeepaliveInterval, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.sendLast()
	})
	return r
}

func (r *reporter) send(progress op.Progress) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last = progress
	r.sendLast()
}

func (r *reporter) sendLast() {
	if !r.stopped {
		_ = r.conn.Send(wire.Progress{V: wire.Version, ID: r.id, Progress: &r.last}) // a failure ends the connection
		r.keepalive.Reset(wire.KeepaliveInterval)
	}
}

// stop returns once no more progress will be sent.
func (r *reporter) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopped = true
	r.keepalive.Stop()
}
