package service

import (
	"context"
	"fmt"
	"time"
)

const (
	journalLines   = "30"
	journalTimeout = 10 * time.Second
)

// Journal returns the unit's last lines of this boot, and with a time those
// since then. It also works once ctx has ended, when they are needed most.
func Journal(ctx context.Context, unit string, since time.Time) string {
	late := fmt.Errorf("journalctl gave no answer within %v", journalTimeout)
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), journalTimeout, late)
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

// WithJournal adds what Journal returned to an error.
func WithJournal(err error, lines string) error {
	if lines == "" {
		return err
	}
	return fmt.Errorf("%w\nIts last journal lines:\n%s", err, lines)
}
