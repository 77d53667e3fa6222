package systemd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/godbus/dbus/v5"

	"saltbridge/saltbridge/check"
)

// pollInterval bounds how late a wait notices what systemd sends no signal
// for, such as a probe that begins to pass.
const pollInterval = 100 * time.Millisecond

// Judge says whether a unit is as it should be. An error ends the wait.
type Judge func(context.Context, Status) (check.Finding, error)

// Await reads the unit's status until judge passes it. progress, if set, hears
// what is missing whenever that changes, and at the deadline the error says so.
func (m *Manager) Await(ctx context.Context, unit string, progress func(missing string), judge Judge) (Status, error) {
	var status Status
	var failure error
	look := func(ctx context.Context) check.Finding {
		var finding check.Finding
		latest, err := m.Status(ctx, unit)
		if err == nil {
			status = latest
			// systemd announces the end of a job before it answers that there is none.
			m.readSignals()
			finding, err = judge(ctx, status)
		}
		if err != nil {
			finding, failure = check.Fail("%v", err), err
			finding.Final = !errors.Is(err, ErrUnavailable) && ctx.Err() == nil
		}
		return finding
	}
	missing := "systemd has not answered"
	report := check.Wait(ctx, check.Goal{
		Checks: func() []check.Check { return []check.Check{{Name: unit, Look: look}} },
		Pause:  m.pause,
		Progress: func(report check.Report) {
			if ctx.Err() != nil || report.Faults() == missing {
				return
			}
			if missing = report.Faults(); progress != nil {
				progress(missing)
			}
		},
	})
	switch {
	case report.Healthy():
		return status, nil
	case report.Hopeless():
		return status, failure
	}
	// The wait may have seen the deadline pass a moment before ctx did.
	<-ctx.Done()
	return status, fmt.Errorf("cannot wait for %s any longer: %s", unit, missing)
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
