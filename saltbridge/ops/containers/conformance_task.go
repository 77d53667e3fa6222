package containers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"saltbridge/saltbridge/conformance"
	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/running"
)

// listedSpecs bounds the names in a comment; the data has them all.
const listedSpecs = 20

// suiteTask judges a run by the suite's report.
type suiteTask struct {
	// Inside is where the container writes its results.
	Inside     string `json:"inside"`
	ResultsDir string `json:"results_dir,omitempty"`
}

// prepare gives each run an empty directory, so that no earlier result can
// pass for its own.
func (t *suiteTask) prepare(dir string, spec *container.Spec) error {
	return running.MountScratch(dir, t.Inside, spec)
}

func (t *suiteTask) Finish(ctx context.Context, job *running.Job) (result op.Result, err error) {
	scratch := running.ScratchIn(job.Run.Dir)
	stdout, stderr, err := job.Run.Outputs()
	if err != nil {
		return result, err
	}
	report, err := conformance.Gather(scratch, stdout.File, stderr.File)
	if err == nil && t.ResultsDir != "" {
		result, err = job.Collect(ctx, []running.Collection{{Source: t.Inside, Destination: t.ResultsDir}}, running.CollectStyle{}, true)
	}
	result.Data = map[string]any{
		"verdict": report.Verdict, "ran": report.Ran, "total": report.Total, "passed": report.Passed, "failed": report.Failed,
		"flaked": report.Flaked, "pending": report.Pending, "skipped": report.Skipped, "failed_specs": report.FailedSpecs,
		"results_dir": scratch,
	}
	if err == nil && t.ResultsDir != "" {
		result.Data["results_dir"] = t.ResultsDir
	}
	where := fmt.Sprintf("The results are in %s.", result.Data["results_dir"])
	result.Comment = fmt.Sprintf("The suite passed: %d of %d specs ran. %s", report.Ran, report.Total, where)
	fault := report.Fault(job.Run.Exit.Code)
	failure := job.ExitError(fault == "" || !job.Run.Exit.OutOfMemory)
	if failure == nil && fault != "" {
		names := report.FailedSpecs[:min(len(report.FailedSpecs), listedSpecs)]
		failure = op.Errorf(op.Unhealthy, "%s", strings.Join(slices.Concat([]string{fault}, names), "\n  "))
	}
	if failure = errors.Join(failure, err); failure != nil {
		return result, fmt.Errorf("%w\n%s", failure, where)
	}
	return result, nil
}

// format1 is the task as a once record of format 1 hashed it; its names must never change.
func (t *suiteTask) format1() map[string]any {
	return map[string]any{"Inside": t.Inside, "ResultsDir": t.ResultsDir}
}
