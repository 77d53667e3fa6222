package systemd

import (
	"context"
	"fmt"
	"time"

	"github.com/godbus/dbus/v5"

	"saltbridge/saltbridge/check"
)

// answerTimeout is D-Bus's usual limit for one call.
const answerTimeout = 25 * time.Second

// Launch is a start or restart that was asked for.
type Launch struct {
	// Previous is the invocation that it replaces, if there was one.
	Previous string
	job      dbus.ObjectPath
	// Skipped is set by a wait which found that nothing was started.
	Skipped bool
}

// Began reports whether the unit has started anew since the launch.
func (l *Launch) Began(s Status) bool { return s.Invocation != "" && s.Invocation != l.Previous }

// Launch queues a start of the unit, or a restart unless it is stopped.
func (m *Manager) Launch(ctx context.Context, s Status) (*Launch, error) {
	// systemd forgets a stopped unit that nothing refers to, and with it why it
	// stopped. Only the bus has references, and they end with the connection.
	_ = m.call(ctx, "RefUnit", s.Unit)
	m.ResetFailed(ctx, s.Unit)
	// A restart, even of a stopped unit, spreads to the units that require it.
	method := "RestartUnit"
	if s.Stopped() {
		method = "StartUnit"
	}
	launch := &Launch{Previous: s.Invocation}
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("cannot start %s: %w", s.Unit, err)
	}
	// Without the answer, the caller could not tell whether there was a restart.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTimeout)
	defer cancel()
	if err := m.call(ctx, method, s.Unit, "replace").Store(&launch.job); err != nil {
		return nil, fmt.Errorf("cannot start %s: %w", s.Unit, err)
	}
	m.outcomes[launch.job] = ""
	return launch, nil
}

// ResetFailed also forgives earlier starts, which count towards the start
// limit. It fails for a unit that is not in memory, which has nothing to reset.
func (m *Manager) ResetFailed(ctx context.Context, unit string) {
	_ = m.call(ctx, "ResetFailedUnit", unit)
}

// StopAlone stops a unit, and leaves the units that require it running.
func (m *Manager) StopAlone(ctx context.Context, unit string) (Status, error) {
	err := m.call(ctx, "StopUnit", unit, "ignore-dependencies").Err
	if err != nil && errorName(err) != busName+".NoSuchUnit" {
		return Status{}, fmt.Errorf("cannot stop %s: %w", unit, err)
	}
	return m.Await(ctx, unit, nil, func(_ context.Context, s Status) (check.Finding, error) {
		if s.Stopped() {
			return check.Pass("it has stopped"), nil
		}
		return check.Fail("it has not stopped, and is %s", s.State()), nil
	})
}

// AwaitLaunch waits until a launch has begun or is no longer queued, and
// reports whether it began.
func (m *Manager) AwaitLaunch(ctx context.Context, unit string, launch *Launch) (bool, error) {
	status, err := m.Await(ctx, unit, nil, func(_ context.Context, s Status) (check.Finding, error) {
		if s.Busy && !launch.Began(s) {
			return Queued(s), nil
		}
		return check.Pass("its start is not queued"), nil
	})
	return launch.Began(status), err
}

// Queued is the finding for a launch that has not begun yet.
func Queued(s Status) check.Finding {
	return check.Fail("its start is queued, and it is %s", s.State())
}

// SkippedByCondition is the one answer of WhyNotBegun that is no fault.
const SkippedByCondition = "was not started, because one of its conditions is not met"

// WhyNotBegun explains a launch whose job is gone although nothing ran.
func (m *Manager) WhyNotBegun(launch *Launch, s Status) string {
	outcome := m.outcomes[launch.job]
	launch.Skipped = outcome != "done" || s.ConditionUnmet
	switch {
	case outcome == "dependency":
		return "was not started, because a unit that it requires failed"
	case outcome != "" && outcome != "done":
		return fmt.Sprintf("was not started: its job ended as %q", outcome)
	// Only now: the unit keeps this from an earlier start if the job failed.
	case s.ConditionUnmet:
		return SkippedByCondition
	case outcome == "done":
		return "ended at once, or was skipped"
	}
	return "was not started"
}
