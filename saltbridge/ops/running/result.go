package running

import (
	"errors"
	"fmt"
	"maps"
	"strings"

	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/run"
)

// changes are what every run reports. Its task and its logs add their own.
type changes struct {
	// Ran is the image.
	Ran      string `json:"ran"`
	ExitCode *int   `json:"exit_code"`
	// Created names the sources of binds that were made for the run.
	Created []string `json:"created"`
}

// conclude adds the exit and the logs to what Finish returned.
func (j *Job) conclude(runErr error) (op.Result, error) {
	if errors.Is(runErr, container.ErrNeverStarted) {
		return op.Result{}, op.ErrUndone
	}
	runErr = j.masker.Error(runErr)
	// An engine that cannot start a command quotes it.
	if runErr != nil && j.cannotMask() && j.Run.Created && !j.Runner.MayHaveRun() {
		runErr = fmt.Errorf("the container did not start: %w", j.withhold(runErr))
	}
	result := op.Result{Comment: j.Result.Comment, Warnings: j.Result.Warnings, Data: map[string]any{
		"container": j.Run.Name, "runtime": j.Runtime, "image": j.Image, "digest": j.Digest, "started": j.Runner.MayHaveRun(),
	}}
	made := changes{Created: j.Created}
	if j.Runner.MayHaveRun() {
		made.Ran = j.Image
	}
	if exit := j.Run.Exit; exit != nil {
		made.ExitCode = &exit.Code
		result.Data["exit_code"], result.Data["out_of_memory"] = exit.Code, exit.OutOfMemory
	}
	result.Changes = op.ChangesOf(made)
	maps.Copy(result.Changes, j.Result.Changes)
	maps.Copy(result.Data, j.Result.Data)
	if j.Runner.Leftover != nil {
		result.Warnings = append(result.Warnings, j.masker.Text(j.Runner.Leftover.Error()))
	}
	if j.Runner.MayStillRun() {
		runErr = fmt.Errorf("%w; %w", runErr, op.ErrNotStopped)
	}
	var excerpts string
	// A relay has saved what a container printed before it was lost, too.
	if j.Run.Exit != nil || j.Run.Streams != nil && j.Runner.MayHaveRun() {
		excerpts = j.describeLogs(&result)
	}
	if runErr == nil && j.Failure != "" {
		runErr = &op.Error{Code: j.Code, Err: errors.New(j.Failure)}
	}
	if runErr != nil {
		return result, fmt.Errorf("%w%s", runErr, excerpts)
	}
	return result, nil
}

// describeLogs adds both streams to the result, and returns their ends for a comment.
func (j *Job) describeLogs(result *op.Result) string {
	stdout, stderr, err := j.Run.Outputs()
	if err != nil {
		result.Warnings = append(result.Warnings, err.Error())
	}
	if streams := j.Run.Streams; streams != nil {
		gaps := streams.Warnings()
		result.Warnings = append(result.Warnings, gaps...)
		result.Data["log_complete"] = len(gaps) == 0 && err == nil
		result.Data["stdout_dropped"], result.Data["stderr_dropped"] = streams.StdoutDropped, streams.StderrDropped
	}
	return DescribeOutput(result, "stdout", stdout) + DescribeOutput(result, "stderr", stderr)
}

// DescribeOutput adds a stream to the result, and returns its end for a comment.
func DescribeOutput(result *op.Result, name string, output run.Output) string {
	result.Data[name], result.Data[name+"_file"], result.Data[name+"_truncated"] = output.Tail, output.File, output.Truncated()
	if strings.TrimSpace(output.Tail) == "" {
		return ""
	}
	result.Changes[name] = output.LastLines(50)
	return fmt.Sprintf("\n%s ends:\n%s", name, output.LastLines(20))
}
