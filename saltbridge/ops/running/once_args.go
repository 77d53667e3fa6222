package running

import (
	"fmt"
	"strings"
	"time"

	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
)

// OnceArgs is embedded by operations whose run can be skipped.
type OnceArgs struct {
	Once    bool     `arg:"once" help:"Skip the run if the last success under this name had the same arguments and image. A watch runs it again."`
	OnceKey arg.Word `arg:"once_key" help:"Skip the run if the last success under this name had this key, such as a schema's version, whatever else has changed. It implies once."`
}

func (a *OnceArgs) IsOnce() bool { return a.Once || a.OnceKey != "" }

// OnceFunctions are the operations that embed OnceArgs.
var OnceFunctions = []string{"run_container", "run_conformance", "run_pod"}

func OnceLock(function, name string) string { return strings.TrimPrefix(function, "run_") + ":" + name }

// Guard is nil for a call that runs every time.
func (a *OnceArgs) Guard(store once.Store, call *op.Call, function, name string) *once.Guard {
	if !a.IsOnce() {
		return nil
	}
	return &once.Guard{
		Store: store, Job: call.JobID, Triggered: call.Triggered, DryRun: call.Test,
		Run: once.Run{Function: function, Name: name, Key: string(a.OnceKey), StateID: call.StateID, RunID: call.RunID},
	}
}

// NoteTrigger is Spec.NoteTrigger.
func NoteTrigger(guard *once.Guard) error {
	if guard == nil {
		return nil
	}
	return guard.NoteTrigger()
}

// WorkOf returns the arguments that say what a run does, for its digest. The
// rest say how its image is fetched and how it is stopped. The image counts by
// its content, which the caller adds.
func WorkOf(args any) map[string]any {
	work := op.Canonical(args)
	for _, name := range []string{
		"name", "once", "once_key", "once_scope", "image", "repository", "pull", "platform", "via", "runtime",
		"kubeconfig", "context", "stop_signal", "stop_timeout", "log_limit",
	} {
		delete(work, name)
	}
	return work
}

// DescribeStanding is the comment of a run that is skipped.
func DescribeStanding(last *once.Record, byKey bool) string {
	same := "these arguments and this image"
	if byKey {
		same = fmt.Sprintf("the key %q", last.Key)
	}
	return fmt.Sprintf("Already succeeded with %s, as %s at %s.", same, last.Job, last.Finished.Format(time.RFC3339))
}
