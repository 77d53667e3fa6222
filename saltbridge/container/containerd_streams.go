package container

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/containerd/containerd/api/services/tasks/v1"
	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/errdefs/pkg/errgrpc"

	"saltbridge/saltbridge/container/relay"
	"saltbridge/saltbridge/wait"
)

// fifos names the pipes between the shim and the relay. The shim holds both
// ends of each, so the streams depend neither on this process nor on containerd.
type fifos cio.Config

func fifosOf(run *Run, stdin bool) fifos {
	pipes := fifos{Stdout: filepath.Join(hostFiles(run), "stdout"), Stderr: filepath.Join(hostFiles(run), "stderr")}
	if stdin {
		pipes.Stdin = filepath.Join(hostFiles(run), "stdin")
	}
	return pipes
}

func (f fifos) Config() cio.Config { return cio.Config(f) }
func (fifos) Cancel()              {}
func (fifos) Wait()                {}
func (fifos) Close() error         { return nil }

func (f fifos) openOutput() (streams relay.Streams, err error) {
	if streams.Stdout, err = os.OpenFile(f.Stdout, os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
		streams.Stderr, err = os.OpenFile(f.Stderr, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	}
	if err != nil {
		streams.Close()
	}
	return streams, err
}

func createTask(ctx context.Context, made containerd.Container, pipes fifos) error {
	for _, path := range []string{pipes.Stdout, pipes.Stderr, pipes.Stdin} {
		if path == "" {
			continue
		}
		if err := syscall.Mkfifo(path, 0o600); err != nil {
			return &os.PathError{Op: "mkfifo", Path: path, Err: err}
		}
	}
	// The shim waits for a reader before it opens its own.
	readers, err := pipes.openOutput()
	if err != nil {
		return err
	}
	defer readers.Close()
	_, err = made.NewTask(ctx, func(string) (cio.IO, error) { return pipes, nil })
	return err
}

func (c *containerdEngine) attach(ctx context.Context, run *Run, stdin bool) (relay.Streams, error) {
	pipes := fifosOf(run, stdin)
	streams, err := pipes.openOutput()
	if err != nil || !stdin {
		return streams, err
	}
	if streams.Stdin, err = openWhenRead(ctx, pipes.Stdin); err == nil {
		// The shim gives up its own writing end, so that the input ends when the relay's is closed.
		_, err = c.api.TaskService().CloseIO(ctx, &tasks.CloseIORequest{ContainerID: run.Name, Stdin: true})
		err = errgrpc.ToNative(err)
	}
	if err != nil {
		streams.Close()
	}
	return streams, err
}

// openWhenRead waits for the shim, which opens stdin in the background. What
// was written and closed before that would be lost.
func openWhenRead(ctx context.Context, path string) (pipe *os.File, err error) {
	opened := wait.Every(time.Millisecond).Poll(ctx, func() bool {
		pipe, err = os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return !errors.Is(err, syscall.ENXIO)
	})
	if !opened {
		return nil, errors.New("containerd's shim did not open the container's stdin")
	}
	return pipe, err
}

func (c *containerdEngine) cutShort(context.Context, *Run, time.Time) bool { return false }
