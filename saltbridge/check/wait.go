package check

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"saltbridge/saltbridge/wait"
)

const defaultInterval = 250 * time.Millisecond

// Goal says what to wait for.
type Goal struct {
	// Checks is called for each look, so that its checks may share what they read.
	Checks func() []Check
	// StableFor is how long every look must have been healthy.
	StableFor time.Duration
	// Interval is the pause between looks; zero gives a quarter of a second.
	Interval time.Duration
	// Pause, if set, takes the place of Interval, so that an event can end it early.
	Pause func(context.Context)
	// Progress, if set, hears of each look that does not end the wait.
	Progress func(Report)
}

// Wait looks until the goal is reached, a failure is final, or ctx ends. It
// returns the last report that the end of ctx did not cut short, which is
// healthy only if the goal was reached.
func Wait(ctx context.Context, goal Goal) Report {
	var last Report
	var healthySince time.Time
	// What has answered once applies here, even if it has since died.
	answered := map[string]bool{}
	pace := wait.Every(cmp.Or(goal.Interval, defaultInterval))
	if goal.Pause != nil {
		pace = wait.Every(0)
	}
	_ = pace.Until(ctx, func() (bool, error) {
		checks := goal.Checks()
		for i := range checks {
			checks[i].Required = checks[i].Required || answered[checks[i].Name]
		}
		began := time.Now()
		report := Look(ctx, checks)
		if last != nil && !report.Healthy() && wait.Ended(ctx) {
			return true, nil
		}
		for _, finding := range report {
			if finding.Verdict == Passed || finding.Verdict == Failed && finding.Facts != nil {
				answered[finding.Check] = true
			}
		}
		if !report.Healthy() {
			healthySince = time.Time{}
		} else if healthySince.IsZero() {
			healthySince = began
		}
		if last = report; report.Healthy() && began.Sub(healthySince) < goal.StableFor {
			detail := fmt.Sprintf("the checks pass, but have not yet done so for %v", goal.StableFor)
			last = append(report, Finding{Check: "stable_for", Verdict: Failed, Detail: detail})
		}
		if last.Healthy() || last.Hopeless() {
			return true, nil
		}
		if goal.Progress != nil {
			goal.Progress(last)
		}
		if goal.Pause != nil {
			goal.Pause(ctx)
		}
		return false, nil
	})
	return last
}
