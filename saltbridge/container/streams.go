package container

import (
	"context"
	"fmt"
	"time"

	"saltbridge/saltbridge/container/relay"
	"saltbridge/saltbridge/run"
)

// Streams is the part of a Run that concerns its relay.
type Streams struct {
	// LogLimit bounds each log; 0 stands for run.DefaultLogLimit.
	LogLimit   int64 `json:"log_limit,omitempty"`
	HasSecrets bool  `json:"has_secrets,omitempty"`
	HasStdin   bool  `json:"has_stdin,omitempty"`

	// The rest is known once the logs are saved.
	Saved         bool  `json:"saved,omitempty"`
	StdoutDropped int64 `json:"stdout_dropped,omitempty"`
	StderrDropped int64 `json:"stderr_dropped,omitempty"`
	// Gap says why output of unknown size may be missing.
	Gap string `json:"gap,omitempty"`
	// StdinCut says that the command may have read only a part of its input.
	StdinCut bool `json:"stdin_cut,omitempty"`
}

// Warnings say what the saved logs lack. There are none if they are whole.
func (s *Streams) Warnings() []string {
	if !s.Saved {
		return []string{"the saved output may be incomplete: it was not read to its end"}
	}
	var warnings []string
	if s.Gap != "" {
		warnings = append(warnings, "the saved output may be incomplete: "+s.Gap)
	}
	if s.StdoutDropped > 0 {
		warnings = append(warnings, run.DroppedWarning("stdout", s.StdoutDropped))
	}
	if s.StderrDropped > 0 {
		warnings = append(warnings, run.DroppedWarning("stderr", s.StderrDropped))
	}
	return warnings
}

func (r *Run) relay() relay.Dir { return relay.Dir(r.Dir) }

// Outputs reads the ends of the saved logs.
func (r *Run) Outputs() (stdout, stderr run.Output, err error) {
	if stdout, err = run.ReadOutput(r.relay().Stdout()); err == nil {
		stderr, err = run.ReadOutput(r.relay().Stderr())
	}
	return stdout, stderr, err
}

// startRelay starts the first relay, or one in the place of an earlier one.
func (r *Runner) startRelay(ctx context.Context, earlier *relay.Report) error {
	if r.Run.Streams == nil {
		return nil
	}
	order := relay.Order{Secrets: r.secrets, LogLimit: r.Run.Streams.LogLimit, Earlier: earlier}
	// A process that adopted the run has nothing to mask with.
	order.Discard = r.Run.Streams.HasSecrets && r.secrets.Empty()
	streams, err := r.Engine.attach(ctx, r.Run, order.SendsStdin())
	if err != nil {
		return fmt.Errorf("cannot attach to the container: %w", err)
	}
	pid, err := r.Run.relay().Start(streams, order)
	if err != nil {
		// The cause must not pass for an outage of the engine.
		return fmt.Errorf("cannot start the process that saves the output: %s", err.Error())
	}
	if r.Detach != nil {
		r.Detach(pid)
	}
	return nil
}

// lacksRelay reports whether the run has a relay, and that has ended.
func (r *Runner) lacksRelay() bool { return r.Run.Streams != nil && !r.Run.relay().Running() }

// replaceRelay is for a container that had not exited when its relay ended.
func (r *Runner) replaceRelay(ctx context.Context, now phase) error {
	report, err := r.Run.relay().Report()
	switch {
	case err != nil:
		return err
	case r.Run.Streams.HasStdin && (now == created || !report.StdinSent && report.Ended.IsZero()):
		return fmt.Errorf("the process that fed the container's stdin has ended too soon: %w", ErrLost)
	case !report.Ended.IsZero() && !r.Engine.cutShort(ctx, r.Run, report.Ended):
		// The command has closed its output.
		return nil
	}
	return r.startRelay(ctx, &report)
}

// wait is Engine.wait, which also returns if the relay is killed: the container
// would lose its output, or stall.
func (r *Runner) wait(ctx context.Context) error {
	if r.Run.Streams == nil {
		return r.Engine.wait(ctx, r.Run)
	}
	watched, cancel := context.WithCancel(ctx)
	defer cancel()
	dir := r.Run.relay()
	go func() {
		if dir.Await(watched) != nil {
			return
		}
		if report, err := dir.Report(); err == nil && report.Ended.IsZero() {
			// The pause keeps a relay that cannot work from being replaced in a tight loop.
			time.AfterFunc(100*time.Millisecond, cancel)
		}
	}()
	if err := r.Engine.wait(watched, r.Run); watched.Err() == nil || ctx.Err() != nil {
		return err
	}
	return nil
}

// saveLogs completes the logs after the exit, and notes what they lack.
func (r *Runner) saveLogs(ctx context.Context) error {
	streams, dir := r.Run.Streams, r.Run.relay()
	if streams == nil {
		return r.Engine.saveLogs(ctx, r.Run)
	}
	// containerd gives the relay only a moment more once it is asked, so the relay gets a head start.
	glance, cancel := context.WithTimeout(ctx, glanceTimeout)
	defer cancel()
	_ = dir.Await(glance)
	if err := r.Engine.saveLogs(ctx, r.Run); err != nil {
		return err
	}
	finish := dir.Await
	if report, err := dir.Report(); err == nil && report.Replaced {
		// If it attached just after the exit, Docker never closes its stream.
		finish = dir.Stop
	}
	if err := finish(ctx); err != nil {
		return err
	}
	report, err := dir.Report()
	if err != nil {
		return err
	}
	streams.Saved, streams.Gap = true, r.gap(ctx, report)
	streams.StdoutDropped, streams.StderrDropped = report.Stdout.Dropped, report.Stderr.Dropped
	streams.StdinCut = streams.HasStdin && !report.StdinSent && report.Ended.IsZero()
	return nil
}

func (r *Runner) gap(ctx context.Context, report relay.Report) string {
	switch {
	case report.Replaced:
		return "its reading was interrupted while the container ran, as when Docker restarts"
	case report.Ended.IsZero():
		return "the process that saved it was ended, as by a reboot"
	case report.Stdout.Failed || report.Stderr.Failed:
		return "the state folder's disk did not take it"
	case r.Run.Streams.HasStdin && brokeOffForStdin(r.Run.relay().Stderr()):
		return "Podman broke it off, since the command left much of its stdin unread"
	case r.Engine.cutShort(ctx, r.Run, report.Ended):
		return "the engine went away while the container ran"
	}
	return ""
}
