package job

import (
	"context"
	"errors"
	"fmt"
	"time"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/run"
)

// pageSize is the most that one call returns of each log. Two pages fit in an event of Salt's.
const pageSize = 256 << 10

type logsArgs struct {
	ID     string  `arg:"name,required" help:"The job's id."`
	Tail   *int    `arg:"tail" help:"Return only this many lines from the end of each log."`
	Offset offsets `arg:"offset" help:"How many bytes of each log to pass over. Give an earlier result's offset to get what has come since."`
}

func (a *logsArgs) Validate() error {
	if a.Tail != nil && *a.Tail < 0 {
		return errors.New("tail must not be negative")
	}
	return nil
}

// offsets is one number for all logs, or one for each.
type offsets struct {
	All    int64            `json:"all"`
	ByName map[string]int64 `json:"by_name"`
}

func (*offsets) ArgType() string { return "integer, or map of a log's name to one" }

func (o *offsets) DecodeArg(value any) (err error) {
	if _, isMap := value.(map[string]any); isMap {
		err = op.DecodeValue(value, &o.ByName)
	} else {
		err = op.DecodeValue(value, &o.All)
	}
	least := o.All
	for _, offset := range o.ByName {
		least = min(least, offset)
	}
	if least < 0 {
		return errors.New("must not be negative; tail reads from the end")
	}
	return err
}

func logsOperation(engine func() *Engine) *op.Operation {
	return op.Declare(op.Spec[logsArgs]{
		Info: op.Info{
			Function: "logs", Kind: op.Query, Timeout: time.Minute,
			Help: "Show what a job's container, pod or hook has printed, while it runs or afterwards.\n\n" +
				"`data.logs` maps `stdout` and `stderr`, or `pod`, or `hook`, to text in which secrets are masked. " +
				"One call returns up to 256 KiB of each. `data.offset` is where the next call goes on, and `data.more` says " +
				"that there is more already. The data also has the job's `status`, and whether it has `ended`. " +
				"The command line prints the whole text, and with `--follow` goes on until the job ends.",
			Example: "job-4f1c2a9be07d35618c20 tail=20",
		},
		Plan: func(_ context.Context, _ *op.Call, args *logsArgs) (*op.Plan, error) { return engine().logs(args) },
	})
}

func (e *Engine) logs(args *logsArgs) (*op.Plan, error) {
	job, err := e.named(args.ID)
	if err != nil {
		return nil, err
	}
	// The status is read first, so that the logs of a job that has ended are whole.
	summary := job.summary()
	ended, dir := !summary.Finished.IsZero(), e.store.path(keptDir, summary.ID)
	texts, next, more := map[string]string{}, map[string]int64{}, false
	for _, name := range run.SavedLogs(dir) {
		page, err := run.ReadPage(run.LogPath(dir, name), run.Selection{
			Offset: args.Offset.All + args.Offset.ByName[name], Tail: args.Tail, Limit: pageSize, Growing: !ended,
		})
		if err != nil {
			return nil, err
		}
		texts[name], next[name], more = page.Text, page.Next, more || page.More
	}
	comment := fmt.Sprintf("%s: %s.", summary.ID, summary.Status)
	switch {
	case more:
		comment += " There is more: call again with the data's offset, or use tail."
	case len(texts) == 0 && ended:
		comment += " It has no logs: it ran no container, pod or hook, or they have made room for those of later jobs."
	case len(texts) == 0:
		comment += " It has no logs yet."
	}
	return &op.Plan{Result: op.Result{Comment: comment, Data: map[string]any{
		"job": summary.ID, "status": summary.Status, "ended": ended, "logs": texts, "offset": next, "more": more,
	}}}, nil
}
