package netfilter

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// ErrTaken says that another redirect has the same interface and destination.
var ErrTaken = errors.New("only one of them could take effect")

// Plan is what must change so that a redirect has exactly one rule, or none.
type Plan struct {
	// Old lists the redirect's rules as they are, and New as they will be.
	Old, New []string
	// Backend holds the rule.
	Backend string
	// Touched says that Apply has changed a rule, also if it then failed.
	Touched bool

	steps  []step
	replan func(context.Context) (*Plan, error)
}

// step is one transaction.
type step struct {
	backend  backend
	commands []string
}

// Pending reports whether anything would change.
func (p *Plan) Pending() bool { return len(p.steps) > 0 }

// PlanRedirect changes nothing. A rule in the other back end is moved.
func PlanRedirect(ctx context.Context, redirect Redirect, backendName string) (*Plan, error) {
	backends, err := findBackends(ctx)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(backends, func(b backend) bool { return backendName == Auto || b.name == backendName })
	if i < 0 {
		return nil, fmt.Errorf("cannot run iptables with the back end %q: %w", backendName, ErrNoIptables)
	}
	// The back end that gets the rule goes first, so that there always is one.
	backends[0], backends[i] = backends[i], backends[0]
	wanted := parseRule(redirect.spec())
	plan := &Plan{
		New: []string{describe(backends[0], wanted)}, Backend: backends[0].name,
		replan: func(ctx context.Context) (*Plan, error) { return PlanRedirect(ctx, redirect, backendName) },
	}
	return plan, plan.survey(ctx, backends, redirect.ID, &wanted)
}

// PlanRemoval changes nothing.
func PlanRemoval(ctx context.Context, id string) (*Plan, error) {
	backends, err := findBackends(ctx)
	if err != nil {
		return nil, err
	}
	plan := &Plan{replan: func(ctx context.Context) (*Plan, error) { return PlanRemoval(ctx, id) }}
	return plan, plan.survey(ctx, backends, id, nil)
}

func describe(b backend, r rule) string { return b.name + ": " + r.spec }

func (p *Plan) survey(ctx context.Context, backends []backend, id string, wanted *rule) error {
	for i, b := range backends {
		rules, err := b.list(ctx)
		// A kernel without nf_tables holds no rule of ours there.
		if err != nil && (i == 0 || b.name != Nft || ctx.Err() != nil) {
			return err
		}
		for _, r := range rules {
			if r.id == id {
				p.Old = append(p.Old, describe(b, r))
			} else if wanted != nil && r.id != "" && slices.Equal(r.match, wanted.match) {
				return fmt.Errorf("cannot add the redirect %s, since %s redirects the same traffic: %w", id, r.id, ErrTaken)
			}
		}
		kept := wanted
		if i > 0 {
			kept = nil
		}
		if commands := reconcile(rules, id, kept); len(commands) > 0 {
			p.steps = append(p.steps, step{b, commands})
		}
	}
	return nil
}

// reconcile gives the commands that leave wanted as the id's only rule, ahead
// of any other rule for the same traffic.
func reconcile(rules []rule, id string, wanted *rule) []string {
	var copies, outdated []string
	for _, r := range rules {
		switch removal := "-D " + chain + " " + r.spec; {
		case r.id != id:
		case wanted != nil && r.same(*wanted):
			copies = append(copies, removal)
		default:
			outdated = append(outdated, removal)
		}
	}
	if wanted == nil {
		return outdated
	}
	first := slices.IndexFunc(rules, func(r rule) bool { return slices.Equal(r.match, wanted.match) && decides(r) })
	if len(copies) == 1 && rules[first].same(*wanted) {
		return outdated
	}
	// A removal takes the first rule that fits, which must not be the new one.
	return slices.Concat(copies, []string{"-I " + chain + " 1 " + wanted.spec}, outdated)
}

// decides reports whether later rules never see what this one matches.
func decides(r rule) bool {
	return len(r.target) > 1 && slices.Contains([]string{"DNAT", "REDIRECT", "ACCEPT", "RETURN"}, r.target[1])
}

// Apply makes the changes, and reads the rules back.
func (p *Plan) Apply(ctx context.Context) error {
	for _, step := range p.steps {
		if err := step.backend.commit(ctx, step.commands); err != nil {
			return err
		}
		p.Touched = true
	}
	return p.Check(ctx)
}

// Check fails unless the rules are now as planned.
func (p *Plan) Check(ctx context.Context) error {
	after, err := p.replan(ctx)
	if err == nil && after.Pending() {
		err = fmt.Errorf("cannot confirm the change: want the rules %q, got %q", p.New, after.Old)
	}
	return err
}
