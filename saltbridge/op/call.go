package op

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// Call is what an operation knows about the job that runs it.
type Call struct {
	// JobID is "job-…" unless the caller chose another id; it holds only
	// letters, digits, '.', '_' and '-', and is at most 63 bytes long.
	JobID string
	// Test is true in a dry run.
	Test bool
	// StateID is the ID of the calling Salt state; it is empty outside one.
	StateID string
	// RunID is the same for all states of one Salt run; it is empty outside one.
	RunID string
	// Unreported names the earlier jobs of the calling state whose changes no
	// caller has acknowledged. A success reports those changes too.
	Unreported []string
	// Triggered is true when a watch or listen of the calling state fired.
	// An operation that starts something anew, for whatever reason, sets
	// "started" to true in its data, so that a later listen does not repeat it.
	Triggered bool
	// Progress reports to whoever waits. It never blocks, may be called often
	// and from any goroutine.
	Progress func(Progress)
	// Warn adds a warning to the result, from any goroutine, for code that has
	// no Result at hand. It is nil where nobody would hear it.
	Warn func(string)
	// Record durably replaces the job's facts: what Recover needs to adopt or
	// undo the work. Call it from Apply, before acting. Facts are encoded as
	// JSON, and must hold no secret.
	Record func(facts any) error
	// KeepDir returns a directory for files that stay with the job's record,
	// such as logs, and creates it.
	KeepDir func() (string, error)
	// KeepDeadline gives up the extra time that an adopted job has to learn how
	// its work ended. Call it on finding the work still going on: the context
	// then ends at the job's own deadline, at once if that has passed.
	KeepDeadline func()
	// Detach answers the caller with the job's id, as for a background call, and
	// waits until that process has ended or ctx does. It is nil without a daemon.
	Detach func(ctx context.Context)
}

// Progress is one report from a running job.
type Progress struct {
	Message string `json:"message"`
	// Done and Total count Unit, such as "bytes" or "pods". Total is zero
	// when it is unknown.
	Done  int64  `json:"done,omitempty"`
	Total int64  `json:"total,omitempty"`
	Unit  string `json:"unit,omitempty"`
}

// Progressf reports progress that has no measure.
func (c *Call) Progressf(format string, args ...any) {
	c.Progress(Progress{Message: fmt.Sprintf(format, args...)})
}

// Facts is what the job last gave to Call.Record.
type Facts json.RawMessage

// Decode reads the facts into v.
func (f Facts) Decode(v any) error {
	if err := json.Unmarshal(f, v); err != nil {
		return fmt.Errorf("cannot read the job's facts: %w", err)
	}
	return nil
}

// ShuttingDown reports whether ctx ended because the daemon is stopping, not
// by a timeout or a cancel. Work that Recover can adopt should then be left
// running: the job's record stays open for the next daemon.
func ShuttingDown(ctx context.Context) bool {
	return errors.Is(context.Cause(ctx), ErrShutdown)
}
