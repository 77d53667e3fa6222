package netfilter

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// ErrTaken says that another redirect has some of the same traffic.
var ErrTaken = errors.New("only one of them could take effect")

// Plan is what must change so that a redirect has exactly one rule, or none,
// and no open connection goes another way.
type Plan struct {
	// Old lists the redirect's rules as they are, and New as they will be.
	Old, New []string
	// Backend holds the rule.
	Backend string
	// Misrouted counts the open connections to cut.
	Misrouted int
	// Rival is an ErrOverruled if the rule would not take effect.
	Rival error
	// Warnings says what could not be looked at.
	Warnings []string
	// Touched says that Apply has changed a rule, also if it then failed.
	Touched bool

	steps       []step
	connections connections
	replan      func(context.Context) (*Plan, error)
}

// step is one transaction.
type step struct {
	backend  backend
	commands []string
}

// ChangesRules reports whether a rule would be added, moved or removed.
func (p *Plan) ChangesRules() bool { return len(p.steps) > 0 }

// Pending reports whether anything would change.
func (p *Plan) Pending() bool { return p.ChangesRules() || p.Misrouted > 0 }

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
	plan := &Plan{
		New: []string{describe(backends[0], parseRule(chain, redirect.spec()))}, Backend: backends[0].name,
		connections: connections{wanted: &redirect},
		replan:      func(ctx context.Context) (*Plan, error) { return PlanRedirect(ctx, redirect, backendName) },
	}
	wanted := traffic{redirect, isLocal(redirect.Destination.Addr())}
	if err := plan.survey(ctx, backends, redirect.ID, &wanted); err != nil {
		return nil, err
	}
	plan.Rival = findRival(ctx, wanted, backends)
	return plan, ctx.Err()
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

func (p *Plan) survey(ctx context.Context, backends []backend, id string, wanted *traffic) error {
	for i, b := range backends {
		rules, err := b.list(ctx, natTable, chain)
		// A kernel without nf_tables holds no rule of ours there.
		if err != nil && (i == 0 || b.name != Nft || ctx.Err() != nil) {
			return err
		}
		for _, r := range rules {
			if r.id == id {
				p.Old = append(p.Old, describe(b, r))
				p.connections.former = append(p.connections.former, r.redirect())
			} else if wanted != nil && r.id != "" && wanted.coveredBy(r.conditions()) >= coversSome {
				return fmt.Errorf("cannot add the redirect %s, since %s redirects the same traffic: %w", id, r.id, ErrTaken)
			}
		}
		kept := wanted
		if i > 0 {
			kept = nil
		}
		commands, err := reconcile(rules, id, kept, func(before []rule) (bool, error) { return b.shadowed(ctx, *kept, before) })
		if err != nil {
			return err
		}
		if len(commands) > 0 {
			p.steps = append(p.steps, step{b, commands})
		}
	}
	found, err := p.connections.misrouted()
	if err != nil {
		// A runtime may require the rule, also on a kernel without nf_conntrack_netlink.
		p.Warnings, p.connections = []string{err.Error() + "; none is cut"}, connections{}
	}
	p.Misrouted = len(found)
	return nil
}

// reconcile gives the commands that leave wanted as the id's only rule, with
// no rule before it that shadows it.
func reconcile(rules []rule, id string, wanted *traffic, shadowed func(before []rule) (bool, error)) ([]string, error) {
	var copies, outdated []string
	var others, before []rule
	for _, r := range rules {
		switch removal := "-D " + chain + " " + r.spec; {
		case r.id != id:
			others = append(others, r)
		case wanted != nil && r.same(parseRule(chain, wanted.spec())):
			copies, before = append(copies, removal), others
		default:
			outdated = append(outdated, removal)
		}
	}
	if wanted == nil {
		return outdated, nil
	}
	if len(copies) == 1 {
		if isShadowed, err := shadowed(before); !isShadowed {
			return outdated, err
		}
	}
	// A removal takes the first rule that fits, which must not be the new one.
	return slices.Concat(copies, []string{"-I " + chain + " 1 " + wanted.spec()}, outdated), nil
}

// Apply makes the changes, and reads them back.
func (p *Plan) Apply(ctx context.Context) error {
	for _, step := range p.steps {
		if err := step.backend.commit(ctx, step.commands); err != nil {
			return err
		}
		p.Touched = true
	}
	if p.Rival != nil {
		return p.Rival
	}
	if err := p.connections.cut(ctx); err != nil {
		return err
	}
	return p.Check(ctx)
}

// Check fails unless the rules and the connections are now as planned.
func (p *Plan) Check(ctx context.Context) error {
	after, err := p.replan(ctx)
	switch {
	case err != nil:
		return err
	case after.Rival != nil:
		return after.Rival
	case after.ChangesRules():
		return fmt.Errorf("cannot confirm the change: want the rules %q ahead of any other for that traffic, got %q", p.New, after.Old)
	case after.Misrouted > 0:
		return fmt.Errorf("cannot confirm the change: %d connections pass the rule by; look for another rule that takes them",
			after.Misrouted)
	}
	return nil
}
