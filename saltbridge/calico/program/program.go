// Package program runs Calico's own programs: without a shell, and so that
// nothing of them outlives the caller.
package program

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Command is one run of a program.
type Command struct {
	Path string
	Args []string
	// Env is added to PATH, HOME and nothing else.
	Env []string
	// Files become the descriptors 3, 4 and so on.
	Files []*os.File
	// Until, if set, has the program killed as soon as its output matches.
	Until *regexp.Regexp
}

// Run returns the end of the program's standard output and error, even with
// an error. An exit status other than zero is an *exec.ExitError. When ctx
// ends, or this process dies, the program and its children are killed.
func (c Command) Run(ctx context.Context) (string, error) {
	tripwire, held, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer tripwire.Close()
	defer held.Close()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	output := tail{written: func(text []byte) {
		if c.Until != nil && c.Until.Match(text) {
			stop()
		}
	}}
	cmd := exec.CommandContext(ctx, c.Path, c.Args...)
	cmd.Dir = "/"
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME")}, c.Env...)
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.ExtraFiles = append(append(cmd.ExtraFiles, c.Files...), tripwire)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 5 * time.Second

	// Pdeathsig fires when the thread that forked ends, not the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return "", err
	}
	if err := arm(tripwire, cmd.Process.Pid); err != nil {
		return "", errors.Join(fmt.Errorf("cannot tie the program to this process: %w", err), cmd.Cancel(), cmd.Wait())
	}
	err = cmd.Wait()
	switch {
	case errors.Is(err, exec.ErrWaitDelay):
		err = nil
	case err != nil && ctx.Err() != nil:
		err = fmt.Errorf("it was killed: %w", context.Cause(ctx))
	}
	return output.String(), err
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
