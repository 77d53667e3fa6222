package netfilter

// verdict is what a rule does with a packet that it matches.
type verdict int

const (
	continues verdict = iota
	// accepts ends the packet's way through the table, and leaves its address alone.
	accepts
	// diverts sends it elsewhere, or keeps it from being translated at all.
	diverts
	returns
	jumps
	goesTo
)

// clause is a rule of any program, as far as it matters to a redirect.
type clause struct {
	text       string
	conditions []condition
	verdict    verdict
	// chain is where it jumps or goes to.
	chain string
}

// taker is a rule that settles the fate of some of a redirect's traffic.
type taker struct {
	clause
	covers coverage
}

// walk follows a redirect's traffic through the chains of one table. It reads
// only the chains that the traffic can reach, since kube-proxy keeps thousands.
type walk struct {
	traffic traffic
	read    func(chain string) ([]clause, error)

	// reached holds how much of the traffic each chain has been walked with.
	reached map[string]coverage
	takers  []taker
}

// takersIn walks a base chain's rules.
func takersIn(t traffic, base []clause, read func(chain string) ([]clause, error)) ([]taker, error) {
	w := &walk{traffic: t, read: read, reached: map[string]coverage{}}
	err := w.through(base, coversAll, true)
	return w.takers, err
}

func (w *walk) through(clauses []clause, reach coverage, isBase bool) error {
	for _, c := range clauses {
		matched := w.traffic.coveredBy(c.conditions)
		covers := min(reach, matched)
		if covers == coversNone || c.verdict == continues {
			continue
		}
		if c.verdict == jumps || c.verdict == goesTo {
			if err := w.enter(c.chain, covers); err != nil {
				return err
			}
		}
		if c.verdict == jumps {
			continue
		}
		// To leave a base chain is to accept.
		if isBase || c.verdict == accepts || c.verdict == diverts {
			w.takers = append(w.takers, taker{c, covers})
		}
		reach = min(reach, matched.negated())
	}
	return nil
}

func (w *walk) enter(chain string, reach coverage) error {
	if w.reached[chain] >= reach {
		return nil
	}
	w.reached[chain] = reach
	clauses, err := w.read(chain)
	if err != nil {
		return err
	}
	return w.through(clauses, reach, false)
}
