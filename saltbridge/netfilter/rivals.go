package netfilter

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// ErrOverruled says that another program's rule takes a redirect's traffic,
// from a place that no order of ours can get ahead of.
var ErrOverruled = errors.New("another rule takes that traffic")

// shadowed reports whether one of the rules before ours may take its traffic.
// A jump alone is not enough: Calico puts its own back at the head each time.
func (b backend) shadowed(ctx context.Context, t traffic, before []rule) (bool, error) {
	takers, err := takersIn(t, clausesOf(before), b.reader(ctx, natTable))
	if err != nil && ctx.Err() == nil {
		// What could not be read may be anything.
		return true, nil
	}
	return len(takers) > 0, err
}

// findRival looks in the other back end's nat table, whose turn against ours
// is not fixed, in the raw tables, and in nftables' own. backends starts with ours.
func findRival(ctx context.Context, t traffic, backends []backend) error {
	for i, b := range backends {
		for _, table := range []string{rawTable, natTable} {
			if table == natTable && i == 0 {
				continue
			}
			// A table that this kernel lacks, or that cannot be read, shows no rival.
			rules, _ := b.list(ctx, table, chain)
			rules = slices.DeleteFunc(rules, func(r rule) bool { return r.id == t.ID })
			takers, _ := takersIn(t, clausesOf(rules), b.reader(ctx, table))
			if err := overruled(t, takers, fmt.Sprintf("iptables-%s -t %s ", b.name, table)); err != nil {
				return err
			}
		}
	}
	takers, _ := nftTakers(ctx, t)
	return overruled(t, takers, "")
}

// overruled counts only a rule that is certain to match. To accept is no harm
// here, since that ends only the rule's own table.
func overruled(t traffic, takers []taker, place string) error {
	for _, rival := range takers {
		if rival.verdict == diverts && rival.covers >= coversSome {
			return fmt.Errorf("cannot redirect %s: %w: %s%s; remove that rule or narrow it, or give the redirect its backend",
				t.Destination, ErrOverruled, place, rival.text)
		}
	}
	return nil
}
