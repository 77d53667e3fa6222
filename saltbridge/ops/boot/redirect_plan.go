package boot

import (
	"context"
	"fmt"
	"slices"

	"saltbridge/saltbridge/netfilter"
	"saltbridge/saltbridge/op"
)

// redirectChanges is what a call does to a redirect.
type redirectChanges struct {
	Rules          op.Change `json:"rules"`
	ConnectionsCut int       `json:"connections_cut"`
	// Hook passes on the changes of the boot hook.
	Hook map[string]any `json:"hook"`
}

// redirectWording is how a redirect's outcome is told. Its format has a place
// for "is" or "would be".
type redirectWording struct {
	format string
	data   map[string]any
}

// plan joins the plans for a rule and for its hook. The hook goes first, and
// then settleRules makes or checks the rule.
func (w redirectWording) plan(rules *netfilter.Plan, hook *op.Plan, settleRules func(context.Context) error) *op.Plan {
	result := func(verb string, hook op.Result, done bool) op.Result {
		made := redirectChanges{Hook: hook.Changes}
		if rules.ChangesRules() && (done || rules.Touched) {
			made.Rules = op.Change{Old: rules.Old, New: rules.New}
		}
		if done {
			made.ConnectionsCut = rules.Misrouted
		}
		changes := op.ChangesOf(made)
		if len(changes) == 0 {
			verb = "is"
		}
		warnings := slices.Concat(rules.Warnings, hook.Warnings)
		return op.Result{Changes: changes, Comment: fmt.Sprintf(w.format, verb), Data: w.data, Warnings: warnings}
	}
	plan := &op.Plan{Result: result("would be", hook.Result, true)}
	plan.AtRisk = result("", op.Result{Changes: hook.AtRisk}, true).Changes
	if hook.Apply == nil && !rules.Pending() {
		return plan
	}
	plan.Apply = func(ctx context.Context) (applied op.Result, err error) {
		if hook.Apply != nil {
			applied, err = hook.Apply(ctx)
		}
		if err == nil {
			err = settleRules(ctx)
		}
		return result("is", applied, err == nil), err
	}
	return plan
}

// recoverRedirect goes by the hook's run, which reads the rule back.
func (f *Family) recoverRedirect(ctx context.Context, call *op.Call, facts op.Facts) (op.Result, error) {
	hook, err := f.recoverHook(ctx, call, facts)
	return op.Result{Changes: op.ChangesOf(redirectChanges{Hook: hook.Changes}), Comment: hook.Comment}, err
}
