package op

import (
	"context"
	"fmt"
)

// IsStateDryRun reports whether the call is a dry run of a Salt state. What it
// misses may then be the work of an earlier state, which was only predicted.
func (c *Call) IsStateDryRun() bool { return c.Test && c.StateID != "" }

// PredictWhenMissing allows a dry run of the operation's state on a new machine.
// When one fails for lack of something that isMissing accepts, it predicts a
// change instead, and names what it lacks.
func (o *Operation) PredictWhenMissing(isMissing func(error) bool) {
	inspect := o.plan
	o.plan = func(ctx context.Context, call *Call, args any) (*Plan, error) {
		plan, err := inspect(ctx, call, args)
		if err == nil || !call.IsStateDryRun() || ctx.Err() != nil || !isMissing(err) {
			return plan, err
		}
		if plan == nil {
			plan = &Plan{}
		}
		plan.Changes = map[string]any{"pending": err.Error()}
		plan.Comment = fmt.Sprintf("Would run once an earlier state has provided what is missing: %v", err)
		return plan, nil
	}
}
