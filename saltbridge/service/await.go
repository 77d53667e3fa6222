// Package service decides when a unit must be restarted, from a ledger of what
// it was started with, and waits for evidence that it works.
package service

import (
	"context"
	"errors"
	"fmt"
	"time"

	"saltbridge/saltbridge/check"
	"saltbridge/saltbridge/systemd"
)

// crashLoopRuns is how many runs may end during one wait before it gives up.
// A service that dies once while its dependencies come up is not in a loop.
const crashLoopRuns = 3

// ErrFailed says that a unit did not start, or did not stay up.
var ErrFailed = errors.New("the unit failed")

// Goal says when a unit is ready.
type Goal struct {
	Unit string
	// Launch, if set, rules out the run that it replaces.
	Launch *systemd.Launch
	// StableFor is how long one run must have lasted.
	StableFor time.Duration
	// Checks gives what else a ready unit must pass. It is first called as soon
	// as the unit has a process.
	Checks func(systemd.Status) []check.Check
	// Progress, if set, hears what is missing whenever that changes.
	Progress func(missing string)
}

// Await waits until one run of the unit has lasted long enough and passes all
// checks. It fails early when the unit stops for good or is in a crash loop.
// Its errors end with the unit's last journal lines.
func Await(ctx context.Context, manager *systemd.Manager, goal Goal) (systemd.Status, error) {
	w := waiter{Goal: goal, manager: manager, runs: map[string]bool{}}
	status, err := manager.Await(ctx, goal.Unit, goal.Progress, w.judge)
	if err != nil {
		err = WithJournal(err, Journal(ctx, goal.Unit, time.Time{}))
	}
	return status, err
}

type waiter struct {
	Goal
	manager *systemd.Manager
	// runs holds the invocations seen so far.
	runs map[string]bool
}

func (w *waiter) judge(ctx context.Context, s systemd.Status) (check.Finding, error) {
	failed := func(how string) (check.Finding, error) {
		return check.Finding{}, fmt.Errorf("%w: %s %s", ErrFailed, s.Unit, how)
	}
	if w.Launch != nil && !w.Launch.Began(s) {
		if s.Busy {
			return systemd.Queued(s), nil
		}
		return failed(w.manager.WhyNotBegun(w.Launch, s))
	}
	w.runs[s.Invocation] = true
	switch {
	case s.Stopped() && !s.Busy:
		return failed(s.Ending() + ", and is " + s.State())
	case len(w.runs) > crashLoopRuns, len(w.runs) == crashLoopRuns && s.BetweenRuns():
		return failed(fmt.Sprintf("is in a crash loop: it ended %d times during the wait", crashLoopRuns))
	case s.BetweenRuns():
		return check.Fail("it %s, and systemd is about to restart it", s.Ending()), nil
	}
	var checks []check.Check
	if s.Active() || s.Running() && s.MainPID != 0 {
		checks = w.Checks(s)
	}
	if report := append(check.Report{w.steady(s)}, check.Look(ctx, checks)...); !report.Healthy() {
		return check.Fail("%s", report.Faults()), nil
	}
	if len(checks) > 0 {
		// The checks took time, and prove nothing about a run that has ended since.
		after, err := w.manager.Status(ctx, w.Unit)
		if err != nil || after.Invocation != s.Invocation || !after.Active() {
			return check.Fail("it ended while it was being checked"), err
		}
	}
	return check.Pass("it is ready"), nil
}

func (w *waiter) steady(s systemd.Status) check.Finding {
	switch {
	case !s.Active():
		return check.Fail("it is %s", s.State())
	case s.Busy:
		return check.Fail("systemd has a job queued for it")
	case s.Uptime < w.StableFor:
		return check.Fail("it has not yet been up for %v", w.StableFor)
	}
	return check.Pass("it is up")
}
