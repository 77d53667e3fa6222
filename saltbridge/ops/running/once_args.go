package running

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
)

// OnceArgs is embedded by operations whose run can be skipped.
type OnceArgs struct {
	Once    bool    `arg:"once" help:"Skip the run if the last success under this name had the same arguments and image. A watch runs it again."`
	OnceKey onceKey `arg:"once_key,verbatim" help:"Skip the run if the last success under this name had this key, such as a schema's version, whatever else has changed. It implies once."`
}

// IsOnce reports whether an earlier success may stand for the run.
func (a *OnceArgs) IsOnce() bool { return a.Once || a.OnceKey != "" }

// onceKey is never empty. Such a key, as from an unset variable, would quietly
// make a migration run on every call.
type onceKey arg.Word

func (*onceKey) ArgType() string { return new(arg.Word).ArgType() }

func (k *onceKey) DecodeArg(value any) error {
	if err := (*arg.Word)(k).DecodeArg(value); err != nil || *k != "" {
		return err
	}
	return errors.New("is empty; check the variable that it comes from, or leave it out")
}

// OnceFunctions are the operations that embed OnceArgs.
var OnceFunctions = []string{"run_container", "run_conformance", "run_pod"}

// OnceLock keeps a name's runs, and forgetting them, apart.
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
		"kubeconfig", "context", "stop_signal", "stop_timeout", "log_limit", "verify",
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
