// Package program runs child processes: without a shell, with bounded output,
// and so that nothing of them outlives the call or this process.
package program

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Command is one run of a program.
type Command struct {
	// Path is looked up on PATH if it has no slash.
	Path string
	Args []string
	// Env is the whole environment; nil gives this process's.
	Env   []string
	Stdin string
	// Files become the descriptors 3, 4 and so on.
	Files []*os.File
	// MaxOutput is how many bytes Log keeps, and Output accepts.
	MaxOutput int
	// Until, if set, has Log kill the program as soon as its output matches.
	Until *regexp.Regexp
	// KeepsChildren spares what a program that has exited left running, such as an agent.
	KeepsChildren bool
}

// ErrTooMuchOutput says that a program was killed for printing more than MaxOutput.
var ErrTooMuchOutput = errors.New("it printed too much")

// maxComplaint is how much Output keeps of the end of standard error.
const maxComplaint = 16 << 10

// Log runs a program that talks to people, and returns the end of its standard
// output and error, even with an error. An exit status other than zero is an
// *exec.ExitError.
func (c Command) Log(ctx context.Context) (string, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	output := &tail{limit: c.MaxOutput}
	if c.Until != nil {
		output.written = func(text []byte) {
			if c.Until.Match(text) {
				stop()
			}
		}
	}
	err := c.run(ctx, output, output)
	return output.String(), err
}

// Output runs a program that answers on standard output, and returns that whole
// answer and the end of standard error, even with an error. The error holds
// neither, since they may be secret.
func (c Command) Output(ctx context.Context) (answer []byte, complaint string, err error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stdout := &bounded{limit: c.MaxOutput, overflow: func() { stop(ErrTooMuchOutput) }}
	stderr := &tail{limit: maxComplaint}
	if err = c.run(ctx, stdout, stderr); errors.Is(context.Cause(ctx), ErrTooMuchOutput) {
		err = ErrTooMuchOutput
	}
	return stdout.kept, strings.TrimSpace(stderr.String()), err
}

// Stream runs a program, and passes on its standard output as it comes.
func (c Command) Stream(ctx context.Context, stdout io.Writer) error {
	return c.run(ctx, stdout, nil)
}

func (c Command) run(ctx context.Context, stdout, stderr io.Writer) error {
	tripwire, held, err := os.Pipe()
	if err != nil {
		return err
	}
	defer tripwire.Close()
	defer held.Close()

	cmd := exec.CommandContext(ctx, c.Path, c.Args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = c.Env, stdout, stderr
	if c.Stdin != "" {
		cmd.Stdin = strings.NewReader(c.Stdin)
	}
	cmd.ExtraFiles = append(slices.Clone(c.Files), tripwire)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// A child that is left behind may keep the output open.
	cmd.WaitDelay = time.Second

	// Pdeathsig fires when the thread that forked ends, not the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return err
	}
	if err := arm(tripwire, cmd.Process.Pid); err != nil {
		return errors.Join(fmt.Errorf("cannot tie the program to this process: %w", err), cmd.Cancel(), cmd.Wait())
	}
	err = cmd.Wait()
	if c.KeepsChildren {
		_, _ = unix.FcntlInt(tripwire.Fd(), unix.F_SETFL, 0) // At worst they are killed.
	}
	switch {
	case errors.Is(err, exec.ErrWaitDelay):
		return nil
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("it was killed: %w", context.Cause(ctx))
	}
	return err
}

// arm has the kernel kill a process group once the pipe's other end is closed,
// which only this process holds. Pdeathsig alone would spare the children of a
// wrapper script.
func arm(tripwire *os.File, group int) error {
	for _, setting := range [][2]int{{unix.F_SETOWN, -group}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC}} {
		if _, err := unix.FcntlInt(tripwire.Fd(), setting[0], setting[1]); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}
