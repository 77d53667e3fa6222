package relay

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/docker/docker/pkg/stdcopy"

	"saltbridge/saltbridge/run"
	"saltbridge/saltbridge/wait"
)

// The descriptors that a relay inherits, in the order that Start passes them.
const (
	lockFD = 3 + iota
	socketFD
	stdoutFD
	stderrFD
	stdinFD
)

// lockInterval is how often a relay looks whether its lock file was removed.
const lockInterval = 250 * time.Millisecond

// A relay starts here and not in main, because initializing the other packages
// takes several times as long, and every run would pay for that. Go gets here
// before most of them as long as this package depends on nothing under net.
func init() {
	if len(os.Args) == 0 || os.Args[0] != processName {
		return
	}
	if serve() != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

// process is the running relay.
type process struct {
	assignment
	// mu guards the Report.
	mu sync.Mutex
}

func serve() error {
	// Those who wait for the lock need not wait for the exit too.
	defer func() { _ = syscall.Close(lockFD) }()
	var p process
	if err := gob.NewDecoder(os.Stdin).Decode(&p.assignment); err != nil {
		return err
	}
	streams := p.inheritedStreams()
	go interruptWhenTold(streams)
	var feeding sync.WaitGroup
	if p.Feeds {
		feeding.Go(func() { p.feed(streams) })
	}
	err := p.saveOutput(streams)
	// A command may close its output and go on reading. Docker's socket ends only with the container.
	if !p.Framed {
		feeding.Wait()
	}
	return err
}

func (p *process) inheritedStreams() Streams {
	open := func(fd int) *os.File {
		// Only such a file obeys a deadline.
		_ = syscall.SetNonblock(fd, true)
		return os.NewFile(uintptr(fd), "the container's stream")
	}
	if p.Framed {
		return Streams{Socket: open(socketFD)}
	}
	streams := Streams{Stdout: open(stdoutFD), Stderr: open(stderrFD)}
	if p.Feeds {
		streams.Stdin = open(stdinFD)
	}
	return streams
}

// interruptWhenTold ends all reading and writing at SIGTERM, or when the lock file is removed.
func interruptWhenTold(streams Streams) {
	// SIGTERM stays caught from here on, so that a second one does not cut the logs.
	running, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	wait.Every(lockInterval).Poll(running, func() bool {
		var lock syscall.Stat_t
		return syscall.Fstat(lockFD, &lock) == nil && lock.Nlink == 0
	})
	for _, file := range []*os.File{streams.Socket, streams.Stdout, streams.Stderr, streams.Stdin} {
		if file != nil {
			_ = file.SetDeadline(time.Now())
		}
	}
}

func (p *process) feed(streams Streams) {
	input := streams.Stdin
	if p.Framed {
		input = streams.Socket
	}
	// Any other error says that the command has no use for the rest.
	if _, err := io.WriteString(input, p.Order.Secrets.Stdin); errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	// Without the note, a run is doubted only if this process is killed as well.
	_ = p.report(func(report *Report) { report.StdinSent = true })
	if !p.Framed {
		_ = input.Close()
	} else if socket, err := input.SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_WR) })
	}
}

func (p *process) saveOutput(streams Streams) error {
	masker := p.Order.Secrets.Masker()
	stdout, stderr := p.openSink(p.Dir.Stdout(), masker), p.openSink(p.Dir.Stderr(), masker)
	var outErr, errErr error
	if p.Framed {
		_, outErr = stdcopy.StdCopy(stdout, stderr, streams.Socket)
	} else {
		var copying sync.WaitGroup
		copying.Go(func() { _, outErr = io.Copy(stdout, streams.Stdout) })
		copying.Go(func() { _, errErr = io.Copy(stderr, streams.Stderr) })
		copying.Wait()
	}
	ended := time.Now()
	return p.report(func(report *Report) {
		stdout.close(&report.Stdout)
		stderr.close(&report.Stderr)
		// A socket that Docker closes with stdin unread ends in a reset, after the last of the output.
		if err := errors.Join(outErr, errErr); err == nil || errors.Is(err, syscall.ECONNRESET) {
			report.Ended = ended
		}
	})
}

func (p *process) report(change func(*Report)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.Report)
	return p.Dir.writeReport(p.Report, 0)
}

// sink takes one stream. Without a log it still does, or the container would stall.
type sink struct {
	io.WriteCloser
	log *run.Log
}

func (p *process) openSink(path string, masker *run.Masker) sink {
	if !p.Order.Discard {
		if log, err := run.AppendLog(path, p.Order.LogLimit); err == nil {
			return sink{WriteCloser: masker.Writer(log), log: log}
		}
	}
	return sink{WriteCloser: masker.Writer(io.Discard)}
}

func (s sink) close(saved *Saved) {
	if s.log == nil {
		saved.Failed = true
		return
	}
	saved.Failed = errors.Join(s.Close(), s.log.Close()) != nil
	saved.Size = s.log.Size()
	saved.Dropped += s.log.Dropped()
}
