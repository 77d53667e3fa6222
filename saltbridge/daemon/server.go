// Package daemon serves the job engine on a Unix socket.
package daemon

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	sdnotify "github.com/coreos/go-systemd/v22/daemon"

	"saltbridge/saltbridge/job"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/wait"
)

const (
	// stopGrace lets short jobs finish, rather than be recovered, at a stop.
	stopGrace = 2 * time.Second
	// flushTime is how long results may take to go out once the jobs have ended.
	flushTime = 2 * time.Second
	// acceptPause spaces attempts while descriptors have run out.
	acceptPause = 100 * time.Millisecond
)

// Serve recovers dead jobs and answers calls until ctx ends. Then it closes the
// listener and the engine.
func Serve(ctx context.Context, listener *net.UnixListener, engine *job.Engine, log *slog.Logger) error {
	engine.Recover()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	log.Info("listening", "socket", listener.Addr().String(), "state_dir", engine.Dir.Path)
	notify(sdnotify.SdNotifyReady, log)

	winding, windDown := context.WithCancel(context.Background())
	var sessions sync.WaitGroup
	for {
		socket, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			break
		}
		if err != nil {
			log.Warn("cannot accept a connection", "error", err)
			wait.Pause(ctx, acceptPause)
			continue
		}
		sessions.Go(func() { serveConnection(winding, socket, engine, log) })
	}

	log.Info("stopping", "calls", engine.Running())
	notify(sdnotify.SdNotifyStopping, log)
	engine.Stop(stopGrace, op.ErrShutdown)
	windDown()
	sessions.Wait()
	return engine.Close()
}

func notify(state string, log *slog.Logger) {
	if _, err := sdnotify.SdNotify(false, state); err != nil {
		log.Warn("cannot notify systemd", "error", err)
	}
}
