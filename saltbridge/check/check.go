// Package check makes named checks, waits until they pass, and reports on them.
package check

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// Verdict is the outcome of a check.
type Verdict string

// The verdicts.
const (
	Passed Verdict = "passed"
	Failed Verdict = "failed"
	// Skipped says that the check does not apply here.
	Skipped Verdict = "skipped"
)

// Finding is one check's outcome, with its reason and what was seen.
type Finding struct {
	// Check is filled in by Look.
	Check   string  `json:"-"`
	Verdict Verdict `json:"status"`
	Detail  string  `json:"detail"`
	Remedy  string  `json:"remedy,omitempty"`
	Facts   any     `json:"-"`
	// Warning is trouble elsewhere that a passing check saw.
	Warning string `json:"-"`
	// Final marks a failure that waiting cannot mend.
	Final bool `json:"-"`
}

// Pass is the finding of a check that has its evidence.
func Pass(format string, args ...any) Finding {
	return Finding{Verdict: Passed, Detail: fmt.Sprintf(format, args...)}
}

// Fail is the finding of a check that lacks it. The text names what is at fault.
func Fail(format string, args ...any) Finding {
	return Finding{Verdict: Failed, Detail: fmt.Sprintf(format, args...)}
}

// Skip is the finding of a check that does not apply.
func Skip(format string, args ...any) Finding {
	return Finding{Verdict: Skipped, Detail: fmt.Sprintf(format, args...)}
}

// WithFacts adds what was seen.
func (f Finding) WithFacts(facts any) Finding {
	f.Facts = facts
	return f
}

// WithRemedy adds what the operator can do.
func (f Finding) WithRemedy(format string, args ...any) Finding {
	f.Remedy = fmt.Sprintf(format, args...)
	return f
}

// Check is one named look at something.
type Check struct {
	Name string
	// Required makes the check fail where it would be skipped.
	Required bool
	// Timeout bounds one look, so that something which hangs is asked again.
	// Zero leaves it to the caller's deadline.
	Timeout time.Duration
	Look    func(ctx context.Context) Finding
}

// Of makes a check of a function whose error says what is missing.
func Of(name string, look func(context.Context) error) Check {
	return Check{Name: name, Look: func(ctx context.Context) Finding {
		if err := look(ctx); err != nil {
			return Fail("%v", err)
		}
		return Finding{Verdict: Passed}
	}}
}

// Look makes all of the checks once, side by side.
func Look(ctx context.Context, checks []Check) Report {
	report := make(Report, len(checks))
	var running sync.WaitGroup
	for i, check := range checks {
		running.Go(func() { report[i] = check.look(ctx) })
	}
	running.Wait()
	return report
}

func (c Check) look(ctx context.Context) Finding {
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.Timeout)
		defer cancel()
	}
	finding := c.Look(ctx)
	finding.Check = c.Name
	if c.Required && finding.Verdict == Skipped {
		finding.Verdict = Failed
	}
	return finding
}
