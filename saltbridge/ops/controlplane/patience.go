package controlplane

import (
	"context"
	"time"

	"saltbridge/saltbridge/check"
	"saltbridge/saltbridge/op"
)

// lookFor repeats a look until it passes or the time is up, and makes just one
// in a dry run. A look that has begun may end, so that the answer is about the
// host and not about the clock.
func lookFor(ctx context.Context, call *op.Call, patience time.Duration, look func(context.Context) check.Finding) check.Finding {
	giveUp := time.Now().Add(patience)
	checks := []check.Check{{Look: func(ctx context.Context) check.Finding {
		finding := look(ctx)
		finding.Final = finding.Final || call.Test || !time.Now().Before(giveUp)
		return finding
	}}}
	return check.Wait(ctx, check.Goal{
		Checks:   func() []check.Check { return checks },
		Progress: func(report check.Report) { call.Progressf("%s", report.Faults()) },
	})[0]
}
