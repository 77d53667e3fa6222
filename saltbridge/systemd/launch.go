package systemd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/godbus/dbus/v5"
)

// pollInterval bounds how late a wait notices what systemd sends no signal
// for, such as a probe that begins to pass.
const pollInterval = 100 * time.Millisecond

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
	m.resetFailed(ctx, s.Unit)
	// A restart, even of a stopped unit, spreads to the units that require it.
	method := "RestartUnit"
	if s.stopped() {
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

// resetFailed also forgives earlier starts, which count towards the start
// limit. It fails for a unit that is not in memory, which has nothing to reset.
func (m *Manager) resetFailed(ctx context.Context, unit string) {
	_ = m.call(ctx, "ResetFailedUnit", unit)
}

// StopAlone stops a unit, and leaves the units that require it running.
func (m *Manager) StopAlone(ctx context.Context, unit string) (Status, error) {
	err := m.call(ctx, "StopUnit", unit, "ignore-dependencies").Err
	if err != nil && errorName(err) != busName+".NoSuchUnit" {
		return Status{}, fmt.Errorf("cannot stop %s: %w", unit, err)
	}
	return m.poll(ctx, unit, nil, func(s Status) (string, error) {
		if s.stopped() {
			return "", nil
		}
		return "it has not stopped, and is " + s.State(), nil
	})
}

// AwaitLaunch waits until a launch has begun or is no longer queued, and
// reports whether it began.
func (m *Manager) AwaitLaunch(ctx context.Context, unit string, launch *Launch) (bool, error) {
	status, err := m.poll(ctx, unit, nil, func(s Status) (string, error) {
		if s.Busy && !launch.Began(s) {
			return queued(s), nil
		}
		return "", nil
	})
	return launch.Began(status), err
}

func queued(s Status) string { return "its start is queued, and it is " + s.State() }

const skippedByCondition = "was not started, because one of its conditions is not met"

// whyNotBegun explains a launch whose job is gone although nothing ran.
func (m *Manager) whyNotBegun(launch *Launch, s Status) string {
	outcome := m.outcomes[launch.job]
	launch.Skipped = outcome != "done" || s.conditionUnmet
	switch {
	case outcome == "dependency":
		return "was not started, because a unit that it requires failed"
	case outcome != "" && outcome != "done":
		return fmt.Sprintf("was not started: its job ended as %q", outcome)
	// Only now: the unit keeps this from an earlier start if the job failed.
	case s.conditionUnmet:
		return skippedByCondition
	case outcome == "done":
		return "ended at once, or was skipped"
	}
	return "was not started"
}

// poll reads the unit's status until judge returns an error, or names nothing
// that is missing. At the deadline the error says what was missing last.
func (m *Manager) poll(ctx context.Context, unit string, progress func(string), judge func(Status) (string, error)) (Status, error) {
	var status Status
	reported := "systemd has not answered"
	for {
		var missing string
		latest, err := m.Status(ctx, unit)
		if err == nil {
			status = latest
			// systemd announces the end of a job before it answers that there is none.
			m.readSignals()
			missing, err = judge(status)
		}
		if errors.Is(err, ErrUnavailable) {
			missing, err = err.Error(), nil
		}
		switch {
		case err == nil && missing == "":
			return status, nil
		case ctx.Err() != nil:
			return status, fmt.Errorf("cannot wait for %s any longer (%w): %s", unit, ctx.Err(), reported)
		case err != nil:
			return status, err
		case missing != reported && progress != nil:
			progress(missing)
		}
		reported = missing
		m.pause(ctx)
	}
}

// pause ends early when one of this Manager's jobs does.
func (m *Manager) pause(ctx context.Context) {
	next := time.After(pollInterval)
	for {
		select {
		case <-ctx.Done():
			return
		case <-next:
			return
		case signal, open := <-m.signals:
			if m.note(signal, open) {
				return
			}
		}
	}
}

func (m *Manager) readSignals() {
	for len(m.signals) > 0 {
		signal, open := <-m.signals
		m.note(signal, open)
	}
}

// note reports whether the signal ended one of this Manager's jobs.
func (m *Manager) note(signal *dbus.Signal, open bool) bool {
	if !open {
		m.signals = nil
		return false
	}
	job := member[dbus.ObjectPath](signal.Body, 1)
	if _, ours := m.outcomes[job]; !ours || signal.Name != managerInterface+".JobRemoved" {
		return false
	}
	m.outcomes[job] = member[string](signal.Body, 3)
	return true
}
