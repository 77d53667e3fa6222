package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"

	"saltbridge/saltbridge/daemon"
	"saltbridge/saltbridge/job"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/wire"
)

const doctor = "doctor"

var errInterrupted = op.Errorf(op.Canceled, "interrupted by a signal")

type callFlags struct {
	placeFlags
	test, json, full, async, local bool
}

func (f *callFlags) bind(command *cobra.Command) {
	f.placeFlags.bind(command)
	flags := command.Flags()
	flags.BoolVar(&f.test, "test", false, "predict the changes, and make none")
	flags.BoolVar(&f.json, "json", false, "print the result as JSON")
	flags.BoolVar(&f.full, "full", false, "print the whole result, rather than a table or a summary")
	flags.BoolVar(&f.async, "async", false, "print the job's id, and do not wait")
	flags.BoolVar(&f.local, "local", false, "run without a daemon")
}

// command spells another call for the user to make, which reaches the same daemon or state folder.
func (f callFlags) command(words ...string) string {
	words = append([]string{"saltbridge"}, words...)
	if f.local {
		words = append(words, "--local")
	}
	for _, flag := range [][2]string{{"--config", f.config}, {"--socket", f.socket}, {"--state-dir", f.stateDir}} {
		if name, value := flag[0], flag[1]; value != "" {
			words = append(words, name, value)
		}
	}
	return shellquote.Join(words...)
}

func (p Program) callCommand(machine *machine, operation *op.Operation) *cobra.Command {
	var flags callFlags
	call := p.call
	use := operation.Function
	if name, ok := operation.Field("name"); ok && name.Required {
		use += " NAME"
	} else if ok {
		use += " [NAME]"
	}
	command := &cobra.Command{
		Use:               use + " [key=value ...]",
		GroupID:           operation.Family,
		Short:             strings.TrimSuffix(operation.Summary(), "."),
		Example:           strings.TrimRight("  saltbridge "+operation.Function+" "+operation.Example, " "),
		ValidArgsFunction: completeWords(operation),
		RunE: func(command *cobra.Command, words []string) error {
			args, err := parseWords(operation, words, &flags)
			switch {
			case err != nil:
				return err
			case flags.async && flags.local:
				return errors.New("--async needs the daemon, and cannot go with --local")
			case flags.stateDir != "" && !flags.local:
				return errors.New("--state-dir goes with --local; a daemon has its own")
			}
			request := wire.Request{ID: job.NewID(), Fun: operation.Function, Args: args, Test: flags.test, Async: flags.async}
			return call(command.Context(), machine, request, flags)
		},
	}
	flags.bind(command)
	if operation.Function == logsFunction {
		call = p.logsCall(command)
	}
	return command
}

func (p Program) call(ctx context.Context, machine *machine, request wire.Request, flags callFlags) error {
	bar := newProgressBar(p.Stderr)
	var shown *wire.Result
	show := func(result wire.Result) error {
		bar.clear()
		shown = &result
		return p.print(request, result, flags)
	}
	var err error
	if flags.local {
		err = p.callLocally(ctx, machine, request, flags, bar.show, show)
	} else {
		err = p.callDaemon(ctx, machine, request, flags, bar.show, show)
	}
	if err != nil && shown == nil {
		err = show(daemon.ResultOf(request.ID, job.Failure(err)))
	}
	switch {
	case err != nil:
		return failed(err)
	case shown.Code == op.BadArgument:
		return exitError{status: exitUsage}
	case shown.Code != "":
		return exitError{status: exitFailed}
	}
	return nil
}

func (p Program) callDaemon(ctx context.Context, machine *machine, request wire.Request, flags callFlags, onProgress func(op.Progress), show func(wire.Result) error) error {
	// Naming the socket spares a user a configuration that only root may read.
	socket := flags.socket
	if socket == "" {
		settings, err := flags.load()
		if err != nil {
			return err
		}
		socket = settings.Socket
	}
	operation := machine.catalogue[request.Fun]
	err := wire.Call(ctx, socket, request, onProgress, func(result wire.Result) error {
		unknown, _ := result.Data["unknown_argument"].(string)
		if _, known := operation.Field(unknown); known || result.Code == op.UnknownFunction {
			result.Comment += "\nThe daemon is older than this program: restart or upgrade it."
		}
		return show(result)
	})
	if err == nil {
		return nil
	}
	if _, usageErr := operation.Decode(request.Args); usageErr != nil {
		return usageErr
	}
	switch {
	case errors.Is(err, wire.ErrNotSent), ctx.Err() != nil && operation.Kind == op.Query:
		return errInterrupted
	case ctx.Err() != nil:
		return fmt.Errorf("%w; the job goes on: `%s` or `%s`", errInterrupted, flags.command("wait", request.ID), flags.command("cancel", request.ID))
	case request.Fun == doctor:
		// The doctor is needed most when there is no daemon.
		machine.daemonError = err
		settings, err := flags.load()
		if err != nil {
			return err
		}
		machine.configure(settings)
		return show(daemon.ResultOf(request.ID, job.AnswerQuery(ctx, machine.catalogue[doctor], request.Args)))
	}
	return err
}

func (p Program) callLocally(ctx context.Context, machine *machine, request wire.Request, flags callFlags, onProgress func(op.Progress), show func(wire.Result) error) error {
	settings, err := flags.load()
	if err != nil {
		return err
	}
	// The result says what the daemon's log would.
	level := "error"
	if settings.LogLevel == "debug" {
		level = settings.LogLevel
	}
	if err := machine.open(settings, newLogger(p.Stderr, level)); err != nil {
		return err
	}
	engine := machine.engine
	defer engine.Close()
	// A dead job that was adopted on the way is left to the next engine.
	defer engine.Stop(0, op.ErrShutdown)
	if request.Fun == doctor {
		// A socket can outlast its daemon.
		ping := wire.Request{ID: job.NewID(), Fun: "ping"}
		machine.daemonError = wire.Call(ctx, settings.Socket, ping, onProgress, func(wire.Result) error { return nil })
	}
	if ctx.Err() != nil {
		return errInterrupted
	}
	// No daemon will carry the job on, so a signal cancels it.
	calling, interrupt := context.WithCancelCause(context.WithoutCancel(ctx))
	defer interrupt(nil)
	defer context.AfterFunc(ctx, func() { interrupt(errInterrupted) })()
	submission := daemon.SubmissionOf(request)
	submission.Attached = true
	outcome, err := engine.Do(calling, submission, onProgress)
	if err == nil {
		err = show(daemon.ResultOf(request.ID, outcome))
	}
	if err != nil {
		return err
	}
	return engine.Ack(request.ID)
}
