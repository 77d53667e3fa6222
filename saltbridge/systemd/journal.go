package systemd

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

const (
	journalLines   = "30"
	journalTimeout = 10 * time.Second
	// outputLimit is how much of the end of a program's output is kept.
	outputLimit = 16 << 10
)

// Journal returns the unit's last lines of this boot, and with a time those
// since then. It also works once ctx has ended, when they are needed most.
func Journal(ctx context.Context, unit string, since time.Time) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), journalTimeout)
	defer cancel()
	// A unit's last words may still be on their way. Without the sync there
	// are merely fewer lines.
	_, _ = Output(ctx, "journalctl", "--sync")
	args := []string{"--unit=" + unit, "--boot", "--lines=" + journalLines, "--output=cat", "--quiet", "--no-pager"}
	if since.Unix() > 0 {
		args = append(args, fmt.Sprintf("--since=@%d.%06d", since.Unix(), since.Nanosecond()/1000))
	}
	lines, err := Output(ctx, "journalctl", args...)
	if err != nil {
		return fmt.Sprintf("(cannot read the journal: %v)", err)
	}
	return lines
}

func withJournal(err error, lines string) error {
	if lines == "" {
		return err
	}
	return fmt.Errorf("%w\nIts last journal lines:\n%s", err, lines)
}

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
