package systemd

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// crashLoopRuns is how many runs may end during one wait before it gives up.
// A service that dies once while its dependencies come up is not in a loop.
const crashLoopRuns = 3

// Check is one more thing that a ready unit must pass. Its error says what is
// missing, and the wait goes on. It is first called as soon as the unit has a
// process.
type Check func(ctx context.Context, s Status) error

// Goal says when a unit is ready.
type Goal struct {
	Unit string
	// Launch, if set, rules out the run that it replaces.
	Launch *Launch
	// StableFor is how long one run must have lasted.
	StableFor time.Duration
	Checks    []Check
	// Progress, if set, hears what is missing whenever that changes.
	Progress func(missing string)
}

// Await waits until one run of the unit has lasted long enough and passes all
// checks. It fails early when the unit stops for good or is in a crash loop.
// Its errors end with the unit's last journal lines.
func (m *Manager) Await(ctx context.Context, goal Goal) (Status, error) {
	w := waiter{Goal: goal, manager: m, runs: map[string]bool{}}
	status, err := m.poll(ctx, goal.Unit, goal.Progress, func(s Status) (string, error) { return w.judge(ctx, s) })
	if err != nil {
		err = withJournal(err, readJournal(ctx, goal.Unit, time.Time{}))
	}
	return status, err
}

type waiter struct {
	Goal
	manager *Manager
	// runs holds the invocations seen so far.
	runs map[string]bool
}

func (w *waiter) judge(ctx context.Context, s Status) (string, error) {
	if w.Launch != nil && !w.Launch.Began(s) {
		if s.Busy {
			return queued(s), nil
		}
		return "", fmt.Errorf("%w: %s %s", ErrFailed, s.Unit, w.manager.whyNotBegun(w.Launch, s))
	}
	w.runs[s.Invocation] = true
	switch {
	case s.stopped() && !s.Busy:
		return "", fmt.Errorf("%w: %s %s, and is %s", ErrFailed, s.Unit, s.ending(), s.State())
	case len(w.runs) > crashLoopRuns, len(w.runs) == crashLoopRuns && s.betweenRuns():
		return "", fmt.Errorf("%w: %s is in a crash loop: it ended %d times during the wait", ErrFailed, s.Unit, crashLoopRuns)
	case s.betweenRuns():
		return fmt.Sprintf("it %s, and systemd is about to restart it", s.ending()), nil
	}
	missing := w.missing(ctx, s)
	if missing != "" || len(w.Checks) == 0 {
		return missing, nil
	}
	// The checks took time, and prove nothing about a run that has ended since.
	after, err := w.manager.Status(ctx, w.Unit)
	if err == nil && (after.Invocation != s.Invocation || !after.Active()) {
		return "it ended while it was being checked", nil
	}
	return "", err
}

func (w *waiter) missing(ctx context.Context, s Status) string {
	var missing []string
	switch {
	case !s.Active():
		missing = append(missing, "it is "+s.State())
	case s.Busy:
		missing = append(missing, "systemd has a job queued for it")
	case s.Uptime < w.StableFor:
		missing = append(missing, fmt.Sprintf("it has not yet been up for %v", w.StableFor))
	}
	if s.Active() || s.Running() && s.MainPID != 0 {
		for _, check := range w.Checks {
			if err := check(ctx, s); err != nil {
				missing = append(missing, err.Error())
			}
		}
	}
	return strings.Join(missing, "; ")
}
