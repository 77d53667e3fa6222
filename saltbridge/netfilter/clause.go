package netfilter

import (
	"slices"
	"strings"
)

// optionFields maps the options of iptables that can be judged.
var optionFields = map[string]field{
	"-i": inInterface, "-p": protocol, "-s": sourceAddress, "--src-range": sourceAddress,
	"-d": destinationAddress, "--dst-range": destinationAddress,
	"--dport": destinationPort, "--dports": destinationPort, "--dst-type": destinationType,
	"--ctstate": connectionState, "--state": connectionState,
}

// syn is how iptables prints --syn.
var syn = []string{"--tcp-flags", "FIN,SYN,RST,ACK", "SYN"}

// targetVerdicts lists the targets that are not chains.
var targetVerdicts = map[string]verdict{
	"DNAT": diverts, "REDIRECT": diverts, "NETMAP": diverts, "NOTRACK": diverts,
	"ACCEPT": accepts, "DROP": accepts, "QUEUE": accepts, "NFQUEUE": accepts, "RETURN": returns,
	"LOG": continues, "NFLOG": continues, "TRACE": continues, "AUDIT": continues,
}

// clause reads one of iptables' rules.
func (r rule) clause() clause {
	c := clause{text: "-A " + r.chain + " " + r.spec, conditions: r.conditions()}
	if len(r.target) < 2 {
		return c
	}
	known, isKnown := targetVerdicts[r.target[1]]
	switch {
	case r.target[0] == "-g":
		c.verdict, c.chain = goesTo, r.target[1]
	case isKnown:
		c.verdict = known
	case slices.Contains(r.target, "--notrack"):
		c.verdict = diverts
	// A chain takes no options, and other targets, such as MARK, have some.
	case len(r.target) == 2:
		c.verdict, c.chain = jumps, r.target[1]
	}
	return c
}

func (r rule) conditions() (conditions []condition) {
	negated := false
	for words := r.match; len(words) > 0; words = words[1:] {
		f, known := optionFields[words[0]]
		switch {
		case words[0] == "!":
			negated = true
			continue
		case words[0] == "-m" && len(words) > 1:
			words = words[1:]
		case len(words) >= len(syn) && slices.Equal(words[:len(syn)], syn):
			words = words[len(syn)-1:]
			conditions = append(conditions, condition{synOnly, words[:1], negated})
		case known && len(words) > 1:
			words = words[1:]
			conditions = append(conditions, condition{f, strings.Split(words[0], ","), negated})
		default:
			conditions = append(conditions, condition{field: otherField, values: words[:1]})
		}
		negated = false
	}
	return conditions
}

func clausesOf(rules []rule) []clause {
	clauses := make([]clause, len(rules))
	for i, r := range rules {
		clauses[i] = r.clause()
	}
	return clauses
}
