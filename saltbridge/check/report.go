package check

import (
	"encoding/json"
	"slices"
	"strings"
)

// Report holds a finding for each check, in the checks' order.
type Report []Finding

// With lists the checks that have a verdict.
func (r Report) With(verdict Verdict) []string {
	var names []string
	for _, finding := range r {
		if finding.Verdict == verdict {
			names = append(names, finding.Check)
		}
	}
	return names
}

// Healthy means that a check was made, and none failed.
func (r Report) Healthy() bool {
	return len(r.With(Failed)) == 0 && len(r.With(Passed)) > 0
}

// Hopeless means that a check has failed in a way that waiting cannot mend.
func (r Report) Hopeless() bool {
	return slices.ContainsFunc(r, func(finding Finding) bool { return finding.Verdict == Failed && finding.Final })
}

// Warnings lists the trouble that the checks saw beside their verdicts.
func (r Report) Warnings() (warnings []string) {
	for _, finding := range r {
		if finding.Warning != "" {
			warnings = append(warnings, finding.Warning)
		}
	}
	return warnings
}

// Faults joins the reasons of the failed checks into one line.
func (r Report) Faults() string {
	var faults []string
	for _, finding := range r {
		if finding.Verdict == Failed {
			faults = append(faults, finding.Detail)
		}
	}
	return strings.Join(faults, "; ")
}

// String gives a line to each check, failures first.
func (r Report) String() string {
	var lines []string
	for _, verdict := range []Verdict{Failed, Passed, Skipped} {
		for _, finding := range r {
			if finding.Verdict == verdict {
				lines = append(lines, finding.Check+" "+string(verdict)+": "+finding.Detail)
			}
		}
	}
	return strings.Join(lines, "\n")
}

// MarshalJSON writes a map from each check's name to its finding.
func (r Report) MarshalJSON() ([]byte, error) {
	byName := map[string]Finding{}
	for _, finding := range r {
		byName[finding.Check] = finding
	}
	return json.Marshal(byName)
}
