package hook

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"saltbridge/saltbridge/service"
	"saltbridge/saltbridge/systemd"
)

// ErrNoProgram is the ErrFaulty of a unit whose program cannot be run.
var ErrNoProgram = fmt.Errorf("%w", ErrFaulty)

// ErrNoDependency is the ErrFaulty of a unit that requires one that is missing.
var ErrNoDependency = fmt.Errorf("%w", ErrFaulty)

var missingUnit = regexp.MustCompile(`Unit \S+ not found`)

// Verify has systemd-analyze check a unit's text, together with the units that
// it is ordered against. It returns remarks that are not faults.
func Verify(ctx context.Context, unit, text string) (remarks []string, err error) {
	dir, err := os.MkdirTemp("", "saltbridge-verify-")
	if err != nil {
		return nil, fmt.Errorf("cannot verify %s: %w", unit, err)
	}
	defer os.RemoveAll(dir)
	// Only units that start together can form a cycle.
	settings := systemd.ParseSettings(text)
	together := slices.Concat([]string{unit}, settings["Unit.After"], settings["Unit.Before"])
	together = slices.DeleteFunc(together, func(name string) bool { return name == "shutdown.target" })
	path, boot := filepath.Join(dir, unit), filepath.Join(dir, "saltbridge-verify.target")
	err = errors.Join(
		os.WriteFile(path, []byte(text), 0o644),
		os.WriteFile(boot, []byte("[Unit]\nDefaultDependencies=no\nWants="+strings.Join(together, " ")+"\n"), 0o644),
	)
	if err != nil {
		return nil, fmt.Errorf("cannot verify %s: %w", unit, err)
	}
	output, err := service.Output(ctx, "systemd-analyze", "verify", "--man=no", path, boot)
	output = strings.ReplaceAll(output, dir+"/", "")
	if err != nil && (output == "" || ctx.Err() != nil) {
		return nil, fmt.Errorf("cannot verify %s: %w", unit, err)
	}
	remarks, faulty := judgeVerification(unit, output)
	if len(remarks) == 0 && err != nil {
		remarks = []string{output}
	}
	if !faulty && err == nil {
		return remarks, nil
	}
	cause, findings := ErrFaulty, strings.Join(remarks, "\n")
	switch {
	case faulty:
	case strings.Contains(findings, "is not executable"):
		cause = ErrNoProgram
	case missingUnit.MatchString(findings):
		cause = ErrNoDependency
	}
	return nil, fmt.Errorf("cannot install %s: %w:\n%s", unit, cause, findings)
}

// judgeVerification picks the lines about the unit. systemd-analyze exits with
// 0 when it can ignore a setting, or break a cycle by leaving a unit out.
func judgeVerification(unit, output string) (lines []string, faulty bool) {
	inCycle := false
	for line := range strings.SplitSeq(output, "\n") {
		if strings.Contains(line, "Found ordering cycle") || strings.Contains(line, "Found dependency on") {
			inCycle = inCycle || strings.Contains(line, " "+unit+"/")
		}
		if !strings.HasPrefix(line, unit+":") && !strings.Contains(line, " "+unit) {
			continue
		}
		lines = append(lines, line)
		faulty = faulty || strings.Contains(strings.ToLower(line), "ignoring")
	}
	if inCycle {
		lines = append(lines, "Its order forms a cycle, which systemd would break at boot by not starting a unit.")
	}
	return lines, faulty || inCycle
}
