package health

import "strings"

// Report maps each check that was tried to its finding.
type Report map[string]Finding

// With lists the checks that have a verdict, in the usual order.
func (r Report) With(verdict Verdict) []string {
	var checks []string
	for _, check := range Checks {
		if r[check].Verdict == verdict {
			checks = append(checks, check)
		}
	}
	return checks
}

// Healthy means that a check was made, and none failed.
func (r Report) Healthy() bool {
	return len(r.With(Failed)) == 0 && len(r.With(Passed)) > 0
}

// Warnings lists the trouble that passing checks saw.
func (r Report) Warnings() (warnings []string) {
	for _, check := range r.With(Passed) {
		if r[check].Warning != "" {
			warnings = append(warnings, r[check].Warning)
		}
	}
	return warnings
}

// String gives a line to each check, failures first.
func (r Report) String() string {
	var lines []string
	for _, verdict := range []Verdict{Failed, Passed, Skipped} {
		for _, check := range r.With(verdict) {
			lines = append(lines, check+" "+string(verdict)+": "+r[check].Detail)
		}
	}
	return strings.Join(lines, "\n")
}
