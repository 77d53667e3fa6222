package daemon

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"saltbridge/saltbridge/job"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/wire"
)

// maxCalls bounds what one connection has in progress; past it, the
// connection is not read.
const maxCalls = 1024

// session is one connection. Whatever goes wrong in it stays in it.
type session struct {
	conn   *wire.Conn
	engine *job.Engine
	log    *slog.Logger
	// pid is the peer's process.
	pid   int
	calls sync.WaitGroup
	slots chan struct{}
	// outstanding counts results not yet sent, and changes not yet acknowledged.
	outstanding *atomic.Int64
}

// serveConnection serves a connection until it ends, or winding does.
func serveConnection(winding context.Context, socket *net.UnixConn, engine *job.Engine, log *slog.Logger) {
	defer socket.Close()
	pid, err := checkPeer(socket)
	if err != nil {
		log.Warn("refused a connection", "error", err)
		return
	}
	var outstanding atomic.Int64
	defer context.AfterFunc(winding, func() {
		if outstanding.Load() <= 0 {
			_ = socket.Close()
		}
		time.AfterFunc(flushTime, func() { _ = socket.Close() })
	})()
	conn, err := wire.Accept(socket)
	if err != nil {
		log.Debug("a handshake failed", "error", err)
		return
	}
	s := &session{conn: conn, engine: engine, log: log, pid: pid, slots: make(chan struct{}, maxCalls), outstanding: &outstanding}
	ctx, hangUp := context.WithCancel(context.Background())
	if err := s.read(ctx); !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed) {
		log.Debug("a connection ended", "error", err)
	}
	hangUp()
	_ = conn.Close()
	s.calls.Wait()
}

func (s *session) read(ctx context.Context) error {
	for {
		payload, err := s.conn.Receive()
		var oversized *wire.OversizedError
		switch {
		case errors.As(err, &oversized):
			s.refuse(oversized.ID, &op.Error{Code: op.LimitExceeded, Err: oversized})
			if oversized.Skipped {
				continue
			}
			return err
		case err != nil && !errors.Is(err, wire.ErrEnvelope):
			return err
		}
		request, decodeErr := wire.DecodeRequest(payload)
		switch {
		case err != nil:
			s.refuse(request.ID, &op.Error{Code: op.BadRequest, Err: err})
		case decodeErr != nil:
			s.refuse(request.ID, decodeErr)
		case request.Ack:
			if err := s.engine.Ack(request.ID); err != nil {
				s.log.Warn("cannot note an acknowledgement", "job", request.ID, "error", err)
			}
			s.outstanding.Add(-1)
		default:
			s.slots <- struct{}{}
			s.outstanding.Add(1)
			s.calls.Go(func() {
				defer func() { <-s.slots }()
				s.answer(ctx, request)
			})
		}
	}
}

func (s *session) refuse(id string, err error) {
	s.log.Warn("refused a request", "job", id, "error", err)
	_ = s.conn.Send(ResultOf(id, job.Failure(err))) // a failure ends the connection
}

func (s *session) answer(ctx context.Context, request wire.Request) {
	reporter := startReporter(s.conn, request.ID)
	outcome, err := s.do(ctx, request, reporter.send)
	reporter.stop()
	// With no outcome, the caller is gone or will ask the next daemon.
	if err == nil {
		err = s.conn.Send(ResultOf(request.ID, outcome))
	}
	if err != nil || len(outcome.Changes) == 0 || request.Test {
		s.outstanding.Add(-1)
	}
}

// do keeps a panic over one call's arguments from ending every job, and again
// in the next daemon, to which the caller would send them.
func (s *session) do(ctx context.Context, request wire.Request, onProgress func(op.Progress)) (outcome job.Outcome, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			// Only the runtime's own messages are sure to hold no secret.
			fault, _ := cause.(runtime.Error)
			s.log.Error("a call panicked", "job", request.ID, "function", request.Fun, "panic", fault, "stack", string(debug.Stack()))
			outcome, err = job.Failure(op.Errorf(op.Internal, "internal error, see the daemon's log")), nil
		}
	}()
	submission := SubmissionOf(request)
	submission.AwaitCaller = func(waiting context.Context) { awaitCaller(waiting, ctx, s.pid) }
	return s.engine.Do(ctx, submission, onProgress)
}

// SubmissionOf translates a request for the engine.
func SubmissionOf(request wire.Request) job.Submission {
	return job.Submission{
		ID: request.ID, Function: request.Fun, Args: request.Args, Test: request.Test, Async: request.Async,
		StateID: request.State, RunID: request.Run, Triggered: request.Triggered, AfterChange: request.AfterChange, JID: request.JID,
	}
}

// ResultOf translates an outcome for the wire.
func ResultOf(id string, outcome job.Outcome) wire.Result {
	return wire.Result{
		V: wire.Version, ID: id, Result: outcome.Result, Changes: outcome.Changes, Comment: outcome.Comment,
		Data: outcome.Data, Code: outcome.Code, Warnings: outcome.Warnings,
	}
}
