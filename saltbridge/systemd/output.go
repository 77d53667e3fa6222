package systemd

import (
	"context"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// outputLimit is how much of the end of a program's output is kept.
const outputLimit = 16 << 10

// Output runs a program, and returns the end of what it printed. When ctx
// ends, the program is killed with all that it started.
func Output(ctx context.Context, program string, args ...string) (string, error) {
	var output tail
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	err := cmd.Run()
	if cmd.ProcessState != nil && cmd.ProcessState.Success() {
		// Even if a child that it left behind keeps the output open.
		err = nil
	}
	return strings.TrimSpace(strings.ToValidUTF8(string(output), "\uFFFD")), err
}

type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-outputLimit):]
	return len(p), nil
}
