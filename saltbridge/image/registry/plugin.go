package registry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"syscall"
	"time"
)

const maxPluginOutput = 1 << 20

// plugin is a program that hands out logins: a credential helper or provider.
type plugin struct {
	program string
	args    []string
	// env is the daemon's own if it is nil.
	env     []string
	timeout time.Duration
}

// run returns the program's output, even with an error. The error holds nothing
// that the program wrote. At the deadline its children are killed with it.
func (p plugin) run(ctx context.Context, input []byte) ([]byte, error) {
	limited, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	var output limitedBuffer
	command := exec.CommandContext(limited, p.program, p.args...)
	command.Env, command.Stdin, command.Stdout = p.env, bytes.NewReader(input), &output
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	command.WaitDelay = time.Second
	err := command.Run()
	switch {
	case output.overflowed:
		err = errPluginOutput
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		// It may leave an agent behind, which holds its output open.
		err = nil
	case ctx.Err() != nil:
		err = errors.New("it had not answered when the call ended")
	case limited.Err() != nil:
		err = fmt.Errorf("it did not answer within %v", p.timeout)
	}
	return output.text, err
}

var errPluginOutput = fmt.Errorf("it wrote more than %d bytes", maxPluginOutput)

type limitedBuffer struct {
	text       []byte
	overflowed bool
}

func (b *limitedBuffer) Write(p []byte) (int, error) {
	if len(b.text)+len(p) > maxPluginOutput {
		b.overflowed = true
		return 0, errPluginOutput
	}
	b.text = append(b.text, p...)
	return len(p), nil
}
