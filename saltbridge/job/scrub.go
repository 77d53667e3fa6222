package job

import (
	"cmp"
	"slices"
	"strings"
)

// shortestSecret spares results from a password such as "a", which would
// blank out every other word and so give itself away.
const shortestSecret = 4

// scrubber is the last guard for secrets that a server echoed in an error.
type scrubber struct {
	*strings.Replacer
	hasSecrets bool
}

func newScrubber(secrets []string) scrubber {
	var pairs []string
	longestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	for _, secret := range slices.SortedFunc(slices.Values(secrets), longestFirst) {
		if len(secret) >= shortestSecret {
			pairs = append(pairs, secret, "<redacted>")
		}
	}
	// For a single pair, a Replacer builds a table in time that is quadratic in
	// a repetitive secret, such as a dump given as stdin. For two it builds a trie.
	if len(pairs) == 2 {
		pairs = append(pairs, pairs...)
	}
	return scrubber{Replacer: strings.NewReplacer(pairs...), hasSecrets: len(pairs) > 0}
}

// text also makes sure that Python can decode what it gets.
func (s scrubber) text(text string) string {
	return strings.ToValidUTF8(s.Replace(text), "\ufffd")
}

func (s scrubber) values(values Values) Values {
	if !s.hasSecrets {
		return values
	}
	return mapLeaves(map[string]any(values), func(value any) any {
		if text, ok := value.(string); ok {
			return s.Replace(text)
		}
		return value
	}).(map[string]any)
}

func (s scrubber) outcome(outcome *Outcome) {
	outcome.Changes, outcome.Data = s.values(outcome.Changes), s.values(outcome.Data)
	outcome.Comment = s.text(outcome.Comment)
	outcome.Warnings = slices.Clone(outcome.Warnings)
	for i, warning := range outcome.Warnings {
		outcome.Warnings[i] = s.text(warning)
	}
}
