// Package relay serves a container's standard streams from a small process of
// its own, which is this program under another name. The relay feeds stdin, and
// saves the output masked and bounded. It outlives the daemon, and holds the
// run's secrets in memory, so that none has to be stored for the next daemon.
package relay

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"saltbridge/saltbridge/filelock"
	"saltbridge/saltbridge/run"
)

// processName is the first word of a relay's command line.
const processName = "saltbridge-relay"

// Dir is a run's directory, which holds its logs and its relay's two files.
type Dir string

// Stdout is the path of the saved standard output.
func (d Dir) Stdout() string { return run.LogPath(string(d), run.Stdout) }

// Stderr is the path of the saved standard error.
func (d Dir) Stderr() string { return run.LogPath(string(d), run.Stderr) }

// lockPath is locked for as long as the relay works. Its removal ends the relay.
func (d Dir) lockPath() string   { return filepath.Join(string(d), "relay.lock") }
func (d Dir) reportPath() string { return filepath.Join(string(d), "relay.json") }

// Streams are the host's ends of a container's streams: a socket, or pipes.
type Streams struct {
	// Socket carries all three, with the output in Docker's frames.
	Socket *os.File
	// Stdin is nil when there is nothing to send.
	Stdout, Stderr, Stdin *os.File
}

// Close closes this process's copies.
func (s Streams) Close() {
	for _, file := range []*os.File{s.Socket, s.Stdout, s.Stderr, s.Stdin} {
		if file != nil {
			_ = file.Close()
		}
	}
}

// Order says what a relay is to do.
type Order struct {
	// Secrets are masked.
	Secrets  run.Secrets
	LogLimit int64
	// Discard drains the output without saving it.
	Discard bool
	// Earlier is the report of the relay that this one replaces, if any.
	Earlier *Report
}

// SendsStdin reports whether the relay feeds the command. Only a run's first relay does.
func (o Order) SendsStdin() bool { return o.Secrets.Stdin != "" && o.Earlier == nil }

// assignment is what a new relay reads from its own standard input.
type assignment struct {
	Order  Order
	Dir    Dir
	Report Report
	// Framed is true for a socket, and Feeds is Order.SendsStdin.
	Framed, Feeds bool
}

// Start gives the streams to a new relay, and returns its process ID without
// waiting for it to be ready.
func (d Dir) Start(streams Streams, order Order) (pid int, err error) {
	defer streams.Close()
	work := assignment{Order: order, Dir: d, Report: Report{Format: reportFormat}, Framed: streams.Socket != nil, Feeds: order.SendsStdin()}
	if earlier := order.Earlier; earlier != nil {
		work.Report.Replaced, work.Report.StdinSent = true, earlier.StdinSent
		work.Report.Stdout.Dropped, work.Report.Stderr.Dropped = earlier.Stdout.Dropped, earlier.Stderr.Dropped
	}
	lock, err := d.prepare(work.Report)
	if err != nil {
		return 0, err
	}
	defer lock.Close()
	// The link leads to this very program, even after an upgrade has replaced its file.
	process := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{processName, string(d)}, Dir: "/", Env: []string{},
		ExtraFiles:  []*os.File{lock, streams.Socket, streams.Stdout, streams.Stderr, streams.Stdin},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	input, err := process.StdinPipe()
	if err == nil {
		err = process.Start()
	}
	if err != nil {
		return 0, err
	}
	err = errors.Join(gob.NewEncoder(input).Encode(work), input.Close())
	// How it ended is in its report.
	go func() { _ = process.Wait() }()
	return process.Process.Pid, err
}

// prepare makes every file that the relay needs, so that a disk which fills up
// later cannot keep it from reporting.
func (d Dir) prepare(report Report) (lock *os.File, err error) {
	for _, path := range []string{d.Stdout(), d.Stderr()} {
		log, err := run.AppendLog(path, 0)
		if err == nil {
			err = log.Close()
		}
		if err != nil {
			return nil, err
		}
	}
	if err := errors.Join(d.writeReport(report, os.O_CREATE), removeIfPresent(d.lockPath())); err != nil {
		return nil, err
	}
	if err := os.WriteFile(d.lockPath(), nil, 0o600); err != nil {
		return nil, err
	}
	return filelock.Whole(context.Background(), d.lockPath())
}

// Running reports whether a relay is at work.
func (d Dir) Running() bool { return filelock.IsHeld(d.lockPath()) }

// Await returns when no relay is at work.
func (d Dir) Await(ctx context.Context) error { return d.await(ctx, false) }

// Stop has the relay complete the logs with what it has, and waits for that.
func (d Dir) Stop(ctx context.Context) error { return d.await(ctx, true) }

func (d Dir) await(ctx context.Context, stop bool) error {
	lock, err := os.Open(d.lockPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if stop {
		if err := removeIfPresent(d.lockPath()); err != nil {
			return errors.Join(err, lock.Close())
		}
	}
	if err := filelock.AwaitRelease(ctx, lock); err != nil {
		return fmt.Errorf("the relay is still reading the output: %w", err)
	}
	return nil
}

// Clear removes the relay's files, which ends one that is still at work. The logs stay.
func (d Dir) Clear() error {
	return errors.Join(removeIfPresent(d.lockPath()), removeIfPresent(d.reportPath()))
}

func removeIfPresent(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
