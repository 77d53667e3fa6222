// Package conformance knows the Kubernetes conformance image: how it is named,
// what it needs, and how it reports.
package conformance

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	// longestLine is how much of a line is looked at.
	longestLine = 4096
	// mostNames is above the number of conformance specs.
	mostNames = 1000
)

// Verdict is the suite's own last word.
type Verdict string

// The verdicts. A suite that crashed gives none.
const (
	Passed Verdict = "passed"
	Failed Verdict = "failed"
)

// Report is what Ginkgo, version 1 or 2, said at the end.
type Report struct {
	Verdict Verdict `json:"verdict"`
	Ran     int     `json:"ran"`
	Total   int     `json:"total"`
	Passed  int     `json:"passed"`
	Failed  int     `json:"failed"`
	Flaked  int     `json:"flaked"`
	Pending int     `json:"pending"`
	Skipped int     `json:"skipped"`
	// FailedSpecs holds each name once.
	FailedSpecs []string `json:"failed_specs"`
}

var (
	colour      = regexp.MustCompile(`\x1b\[[0-9;]*m`)
	ranLine     = regexp.MustCompile(`^Ran (\d{1,9}) of (\d{1,9}) Specs? in `)
	countsLine  = regexp.MustCompile(`^(SUCCESS|FAIL)!.* -- `)
	count       = regexp.MustCompile(`\b(\d{1,9}) (Passed|Failed|Flaked|Pending|Skipped)\b`)
	summaryLine = regexp.MustCompile(`^Summarizing \d+ Failures?:$`)
	failureLine = regexp.MustCompile(`^\[(?i:fail|panic!|panicked!|timeout\.\.\.|timedout|interrupted|aborted)\] +(.+)`)
)

// readLog reads the suite's output in constant memory. A sign of failure
// outweighs any sign of success, before or after it.
func readLog(log io.Reader) (Report, error) {
	report := Report{FailedSpecs: []string{}}
	lines := bufio.NewReaderSize(log, longestLine)
	inSummary, continued := false, false
	for {
		part, more, err := lines.ReadLine()
		if errors.Is(err, io.EOF) {
			return report, nil
		}
		if err != nil {
			return report, fmt.Errorf("cannot read the suite's log: %w", err)
		}
		if !continued {
			inSummary = report.readLine(strings.TrimSpace(colour.ReplaceAllString(string(part), "")), inSummary)
		}
		continued = more
	}
}

// readLine reports whether the next line is within the summary of failures.
func (r *Report) readLine(line string, inSummary bool) bool {
	if match := failureLine.FindStringSubmatch(line); match != nil && inSummary {
		r.FailedSpecs = addName(r.FailedSpecs, match[1])
	}
	if match := ranLine.FindStringSubmatch(line); match != nil {
		r.Ran, _ = strconv.Atoi(match[1])
		r.Total, _ = strconv.Atoi(match[2])
		return false
	}
	if countsLine.MatchString(line) {
		fields := map[string]*int{"Passed": &r.Passed, "Failed": &r.Failed, "Flaked": &r.Flaked, "Pending": &r.Pending, "Skipped": &r.Skipped}
		for _, match := range count.FindAllStringSubmatch(line, -1) {
			*fields[match[2]], _ = strconv.Atoi(match[1])
		}
		if strings.HasPrefix(line, "FAIL!") || r.Failed > 0 {
			r.Verdict = Failed
		}
	}
	switch {
	case line == "Test Suite Failed":
		r.Verdict = Failed
	case line == "Test Suite Passed" && r.Verdict != Failed:
		r.Verdict = Passed
	}
	return inSummary || summaryLine.MatchString(line)
}

func addName(names []string, name string) []string {
	name = strings.Join(strings.Fields(strings.Replace(strings.ToValidUTF8(name, "?"), "[It] ", "", 1)), " ")
	if len(names) == mostNames || slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}

// Fault says why the run is not a pass, or returns "".
func (r Report) Fault(exitCode int) string {
	switch {
	case r.Verdict == Failed && r.Failed > 0:
		return fmt.Sprintf("%d of %d specs failed", r.Failed, r.Ran)
	case r.Verdict == Failed:
		return "the suite failed outside its specs"
	case r.Verdict == "":
		return fmt.Sprintf("the suite ended with exit code %d and gave no verdict", exitCode)
	case exitCode != 0:
		return fmt.Sprintf("the suite said that it passed, but exited with code %d", exitCode)
	case r.Ran == 0:
		return "the suite ran no spec; check focus and skip"
	}
	return ""
}
