package check

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// waitFor gives the findings one after another, a second apart, and then the last for ever.
func waitFor(t *testing.T, stableFor time.Duration, findings ...Finding) (text string, took time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 9500*time.Millisecond)
		defer cancel()
		start := time.Now()
		look := func(context.Context) Finding { return findings[min(int(time.Since(start).Seconds()), len(findings)-1)] }
		checks := func() []Check { return []Check{{Name: "a", Look: look}} }
		text = Wait(ctx, Goal{Checks: checks, StableFor: stableFor, Interval: time.Second}).String()
		took = time.Since(start)
	})
	return text, took
}

func TestWait(t *testing.T) {
	up, down := Pass("up"), Fail("down")
	const deadline = 9500 * time.Millisecond
	for name, test := range map[string]struct {
		stableFor time.Duration
		findings  []Finding
		want      string
		took      time.Duration
	}{
		"ends with the evidence":       {0, []Finding{down, down, up}, "a passed: up", 2 * time.Second},
		"names the fault at the end":   {0, []Finding{down}, "a failed: down", deadline},
		"a final failure ends it":      {0, []Finding{down, {Verdict: Failed, Detail: "gone", Final: true}}, "a failed: gone", time.Second},
		"a failure restarts the clock": {2 * time.Second, []Finding{up, up, down, up}, "a passed: up", 5 * time.Second},
		"what answered must go on":     {0, []Finding{down.WithFacts(1), Skip("absent")}, "a failed: absent", deadline},
		"too short a health is none": {
			time.Minute, []Finding{up}, "stable_for failed: the checks pass, but have not yet done so for 1m0s\na passed: up", deadline,
		},
	} {
		if got, took := waitFor(t, test.stableFor, test.findings...); got != test.want || took != test.took {
			t.Errorf("%s: got %q after %v", name, got, took)
		}
	}
}

func TestARequiredCheckCannotBeSkipped(t *testing.T) {
	absent := func(context.Context) Finding { return Skip("absent") }
	report := Look(t.Context(), []Check{{Name: "a", Look: absent}, {Name: "b", Required: true, Look: absent}})
	if got := report.String(); got != "b failed: absent\na skipped: absent" || report[:1].Healthy() {
		t.Errorf("got %q", got)
	}
}
