package container

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"

	"saltbridge/saltbridge/container/relay"
)

// attach takes the streams themselves. Docker's log drivers replace invalid
// UTF-8 or lose line breaks, know no secrets, and fill Docker's disk.
func (d *dockerEngine) attach(ctx context.Context, run *Run, stdin bool) (relay.Streams, error) {
	id, err := d.find(ctx, run)
	if err != nil {
		return relay.Streams{}, err
	}
	type answer struct {
		streams relay.Streams
		err     error
	}
	answered := make(chan answer)
	// Once it has dialed, the client's request ignores its context.
	go func() {
		var result answer
		attached, err := d.api.ContainerAttach(ctx, id, container.AttachOptions{Stream: true, Stdin: stdin, Stdout: true, Stderr: true})
		if result.err = err; err == nil {
			result.streams.Socket, result.err = socketOf(attached)
		}
		select {
		case answered <- result:
		case <-ctx.Done():
			result.streams.Close()
		}
	}()
	select {
	case result := <-answered:
		if result.err != nil {
			return relay.Streams{}, d.explainAttach(ctx, id, result.err)
		}
		return result.streams, nil
	case <-ctx.Done():
		return relay.Streams{}, ctx.Err()
	}
}

// socketOf turns a connection into a descriptor for another process.
func socketOf(attached types.HijackedResponse) (*os.File, error) {
	if plain, ok := attached.Conn.(interface{ File() (*os.File, error) }); ok {
		defer attached.Close()
		return plain.File()
	}
	// The state of TLS, and what the client has read ahead, cannot be handed
	// over. Such a connection passes through this process, and ends with it.
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		attached.Close()
		return nil, err
	}
	ours := os.NewFile(uintptr(pair[0]), "attach")
	go func() {
		_, _ = io.Copy(attached.Conn, ours)
		_ = attached.CloseWrite()
	}()
	go func() {
		// cutShort finds out whether this ended too soon.
		_, _ = io.Copy(ours, attached.Reader)
		attached.Close()
		_ = ours.Close()
	}()
	return os.NewFile(uintptr(pair[1]), "attach"), nil
}

// cutShort is needed because a stream ends alike whether its container exits or Docker dies.
func (d *dockerEngine) cutShort(ctx context.Context, run *Run, ended time.Time) bool {
	switch {
	case d.wentAway || d.unfinished:
		return true
	case d.createdHere:
		return false
	}
	id, err := d.find(ctx, run)
	if err != nil {
		return true
	}
	info, err := d.api.ContainerInspect(ctx, id)
	if err != nil {
		return true
	}
	finished, err := time.Parse(time.RFC3339Nano, info.State.FinishedAt)
	return err != nil || ended.Before(finished)
}

// saveLogs has work only for an adopted run without a relay, whose output is in Docker's log.
func (d *dockerEngine) saveLogs(ctx context.Context, run *Run) error {
	if run.Streams != nil {
		return nil
	}
	id, err := d.find(ctx, run)
	if err != nil {
		return err
	}
	stream, err := d.api.ContainerLogs(ctx, id, container.LogsOptions{ShowStdout: true, ShowStderr: true})
	if err != nil {
		return err
	}
	defer stream.Close()
	return splitFrames(stream, run.relay())
}

func splitFrames(stream io.Reader, dir relay.Dir) error {
	const flags = os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	stdout, err := os.OpenFile(dir.Stdout(), flags, 0o600)
	if err != nil {
		return err
	}
	defer stdout.Close()
	stderr, err := os.OpenFile(dir.Stderr(), flags, 0o600)
	if err != nil {
		return err
	}
	defer stderr.Close()
	// Docker sends a frame for each line.
	outBuffer, errBuffer := bufio.NewWriter(stdout), bufio.NewWriter(stderr)
	_, err = stdcopy.StdCopy(outBuffer, errBuffer, stream)
	return errors.Join(err, outBuffer.Flush(), errBuffer.Flush())
}
