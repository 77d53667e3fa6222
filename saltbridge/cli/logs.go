package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"saltbridge/saltbridge/daemon"
	"saltbridge/saltbridge/job"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/run"
	"saltbridge/saltbridge/wait"
	"saltbridge/saltbridge/wire"
)

const logsFunction = "logs"

// followPace is how often a running job is asked for more.
var followPace = wait.Every(200 * time.Millisecond)

type callFunc func(ctx context.Context, machine *machine, request wire.Request, flags callFlags) error

// logsCall adds --follow to the command, and returns what it runs in the place of Program.call.
func (p Program) logsCall(command *cobra.Command) callFunc {
	follow := command.Flags().BoolP("follow", "f", false, "go on printing until the job ends")
	return func(ctx context.Context, machine *machine, request wire.Request, flags callFlags) error {
		switch {
		case *follow && flags.async:
			return errors.New("--follow waits, and cannot go with --async")
		case !*follow && (flags.json || flags.async):
			return p.call(ctx, machine, request, flags)
		}
		reader := logReader{Program: p, machine: machine, request: request, flags: flags, follows: *follow}
		err := followPace.Until(ctx, func() (bool, error) {
			ended, err := reader.catchUp(ctx)
			return ended || !*follow, err
		})
		if ctx.Err() != nil {
			return failed(fmt.Errorf("%w; the job is not affected", errInterrupted))
		}
		return err
	}
}

// logReader prints a job's logs page by page.
type logReader struct {
	Program
	machine *machine
	// request asks for the next page.
	request wire.Request
	flags   callFlags
	follows bool
	// lastAnswer is zero until a daemon has answered.
	lastAnswer time.Time
}

// catchUp prints all that there is, and reports whether the job has ended.
func (r *logReader) catchUp(ctx context.Context) (ended bool, err error) {
	for {
		page := r.fetch(ctx)
		if page.Code == op.Unavailable && r.follows && time.Since(r.lastAnswer) < wire.ReconnectTime {
			return false, nil // The daemon may be restarting, and the job outlasts that.
		}
		if page.Code != "" {
			return false, r.fail(ctx, page)
		}
		r.lastAnswer = time.Now()
		logs, _ := page.Data["logs"].(map[string]any)
		ended, more := page.Data["ended"] == true, page.Data["more"] == true
		if err := r.show(page, logs, ended && !more); err != nil {
			return false, failed(err)
		}
		if len(logs) > 0 {
			r.request.Args["offset"] = page.Data["offset"]
		}
		// What a job prints from here on is new, however many lines it is.
		delete(r.request.Args, "tail")
		if !more {
			return ended, nil
		}
	}
}

func (r *logReader) fetch(ctx context.Context) (page wire.Result) {
	call := r.callDaemon
	if r.flags.local {
		call = r.callLocally
	}
	r.request.ID = job.NewID()
	// Loading here keeps the configuration, which may be a pipe, for the next page.
	var err error
	if r.flags.local || r.flags.socket == "" {
		_, err = r.flags.load()
	}
	if err == nil {
		err = call(ctx, r.machine, r.request, r.flags, func(op.Progress) {}, func(result wire.Result) error {
			page = result
			return nil
		})
	}
	if err != nil {
		return daemon.ResultOf(r.request.ID, job.Failure(err))
	}
	return page
}

func (r *logReader) fail(ctx context.Context, page wire.Result) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	status := exitFailed
	if page.Code == op.BadArgument {
		status = exitUsage
	}
	if r.flags.json {
		return exitError{status: status, cause: json.NewEncoder(r.Stdout).Encode(page)}
	}
	return exitError{status: status, cause: fmt.Errorf("%s: %s", page.Code, page.Comment)}
}

func (r *logReader) show(page wire.Result, logs map[string]any, last bool) error {
	if r.flags.json {
		if last || slices.ContainsFunc(slices.Collect(maps.Values(logs)), func(text any) bool { return text != "" }) {
			return json.NewEncoder(r.Stdout).Encode(page)
		}
		return nil
	}
	// A container's errors, which sort first, usually come last.
	for _, name := range slices.SortedFunc(maps.Keys(logs), func(a, b string) int {
		return cmp.Or(cmp.Compare(path.Dir(a), path.Dir(b)), cmp.Compare(b, a))
	}) {
		out := r.Stdout
		if path.Base(name) == run.Stderr {
			out = r.Stderr
		}
		text, _ := logs[name].(string)
		if err := writeLog(out, text); err != nil {
			return err
		}
	}
	if last && (len(logs) == 0 || page.Data["status"] != "succeeded") {
		fmt.Fprintln(r.Stderr, "saltbridge:", asText(page.Comment))
	}
	return nil
}

// writeLog gives a pipe or a file the log as it is.
func writeLog(out io.Writer, text string) error {
	if terminalOf(out) != nil {
		text = asText(text)
	}
	_, err := io.WriteString(out, text)
	return err
}
