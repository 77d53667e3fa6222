package ops

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/kube/podonce"
	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
)

// OnceArgs is embedded by operations whose run can be skipped.
type OnceArgs struct {
	Once    bool    `arg:"once" help:"Skip the run if the last success under this name had the same arguments and image. A watch runs it again."`
	OnceKey wordArg `arg:"once_key" help:"Skip the run if the last success under this name had this key, such as a schema's version, whatever else has changed. It implies once."`
}

func (a *OnceArgs) isOnce() bool { return a.Once || a.OnceKey != "" }

// onceFunctions are the operations that embed OnceArgs.
var onceFunctions = []string{"run_container", "run_conformance", "run_pod"}

func onceLock(function, name string) string { return strings.TrimPrefix(function, "run_") + ":" + name }

func (h *Host) onceStore() once.Store {
	return once.Store{Dir: filepath.Join(h.Config.StateDir, "once"), Key: h.Key, NameOf: h.NameOfJob}
}

// guard is nil for a call that runs every time.
func (a *OnceArgs) guard(store once.Store, call *op.Call, function, name string) *once.Guard {
	if !a.isOnce() {
		return nil
	}
	return &once.Guard{
		Store: store, Job: call.JobID, Triggered: call.Triggered, DryRun: call.Test,
		Run: once.Run{Function: function, Name: name, Key: string(a.OnceKey), StateID: call.StateID, RunID: call.RunID},
	}
}

// noteTrigger is Spec.NoteTrigger.
func noteTrigger(guard *once.Guard) error {
	if guard == nil {
		return nil
	}
	return guard.NoteTrigger()
}

// workOf returns the arguments that say what a run does, for its digest. The
// rest say how its image is fetched and how it is stopped. The image counts by
// its content, which the caller adds.
func workOf(args any) map[string]any {
	work := op.Canonical(args)
	for _, name := range []string{
		"name", "once", "once_key", "once_scope", "image", "repository", "pull", "platform", "via", "runtime",
		"kubeconfig", "context", "stop_signal", "stop_timeout", "log_limit",
	} {
		delete(work, name)
	}
	return work
}

// describeStanding is the comment of a run that is skipped.
func describeStanding(last *once.Record, byKey bool) string {
	same := "these arguments and this image"
	if byKey {
		same = fmt.Sprintf("the key %q", last.Key)
	}
	return fmt.Sprintf("Already succeeded with %s, as %s at %s.", same, last.Job, last.Finished.Format(time.RFC3339))
}

type listOnceArgs struct {
	Name string `arg:"name" help:"List only the records under this name."`
	ClusterOnceArgs
}

type forgetOnceArgs struct {
	Name     string `arg:"name,required" help:"The run's name."`
	Function string `arg:"function" enum:"run_container=container_completed|run_conformance=conformance_passed|run_pod=pod_completed" help:"Whose record to forget. It is needed only when several functions have one under this name."`
	ClusterOnceArgs
}

func (a *forgetOnceArgs) functions() []string {
	if a.Function != "" {
		return []string{a.Function}
	}
	return onceFunctions
}

func onceOps(h *Host) []*op.Operation {
	return []*op.Operation{
		op.Declare(op.Spec[listOnceArgs]{
			Info: op.Info{
				Function: "list_once", Kind: op.Query, Timeout: time.Minute,
				Help: "List the runs that `once` would skip.\n\n" +
					"The data has `records`: the last success under each name, with its `function`, `job`, `finished`, `image` " +
					"and `key`. One that is `due` runs again at the next call. If the host has a kubeconfig, the cluster's records of pods " +
					"are listed too, with the `scope` cluster, their `namespace`, the `host` that ran them, and the pod that is `running`.",
			},
			Plan: func(ctx context.Context, call *op.Call, args *listOnceArgs) (*op.Plan, error) {
				cluster, err := readClusterRecords(ctx, h, call, args.ClusterOnceArgs, args.Name)
				if err != nil && args.namesCluster() {
					return nil, err
				}
				if err != nil {
					cluster.unreadable = append(cluster.unreadable, err)
				}
				return &op.Plan{Result: listOnce(h.onceStore(), cluster, args.Name)}, nil
			},
		}),
		op.Declare(op.Spec[forgetOnceArgs]{
			Info: op.Info{
				Function: "forget_once", Kind: op.Action, Timeout: time.Minute, Example: "migrate",
				Help: "Forget a run's last success, so that its next call runs it again.\n\n" +
					"It fails if there is no record under the name, and waits for this host's run of that name that is in progress. " +
					"A pod's record in the cluster is forgotten for all hosts, unless the pod is running.",
				Codes: map[error]op.Code{podonce.ErrRunning: op.Conflict},
			},
			Locks: func(args *forgetOnceArgs) (locks []string) {
				for _, function := range args.functions() {
					locks = append(locks, onceLock(function, args.Name))
				}
				return locks
			},
			Plan: func(ctx context.Context, call *op.Call, args *forgetOnceArgs) (*op.Plan, error) {
				return planForgetOnce(ctx, h, call, args)
			},
		}),
	}
}

// onceRow is a record as users see it.
type onceRow struct {
	Name     string    `json:"name"`
	Function string    `json:"function"`
	Scope    string    `json:"scope,omitempty"`
	Key      string    `json:"key,omitempty"`
	Image    string    `json:"image,omitempty"`
	Job      string    `json:"job,omitempty"`
	Finished time.Time `json:"finished,omitzero"`
	Due      bool      `json:"due,omitempty"`
	// The rest is for a record in a cluster.
	Namespace string `json:"namespace,omitempty"`
	Host      string `json:"host,omitempty"`
	Running   string `json:"running,omitempty"`
}

func onceRowOf(r once.Record) onceRow {
	return onceRow{Name: r.Name, Function: r.Function, Scope: r.Scope, Key: r.Key, Image: r.Image, Job: r.Job, Finished: r.Finished, Due: r.Due}
}

func listOnce(store once.Store, cluster clusterRecords, name string) op.Result {
	records, unreadable := store.List()
	rows := []onceRow{}
	for _, record := range records {
		if name == "" || record.Name == name {
			rows = append(rows, onceRowOf(record))
		}
	}
	for _, record := range cluster.records {
		rows = append(rows, clusterRowOf(record))
	}
	result := op.Result{Comment: fmt.Sprintf("Records: %d.", len(rows)), Data: map[string]any{"records": rows}}
	for _, err := range slices.Concat(unreadable, cluster.unreadable) {
		result.Warnings = append(result.Warnings, err.Error())
	}
	return result
}

func planForgetOnce(ctx context.Context, h *Host, call *op.Call, args *forgetOnceArgs) (*op.Plan, error) {
	var named, nameless []*once.Removal
	var functions []string
	for _, function := range args.functions() {
		if removal := h.onceStore().PlanRemoval(function, args.Name); len(removal.Records) > 0 {
			named, functions = append(named, removal), append(functions, function)
		} else if removal.Nameless {
			nameless = append(nameless, removal)
		}
	}
	var cluster clusterRecords
	if slices.Contains(args.functions(), "run_pod") {
		var err error
		cluster, err = readClusterRecords(ctx, h, call, args.ClusterOnceArgs, args.Name)
		if err != nil && (args.namesCluster() || len(named) == 0) {
			return nil, err
		}
		if err != nil {
			cluster.unreadable = append(cluster.unreadable, fmt.Errorf("only this host's record is forgotten: %w", err))
		}
	}
	if len(cluster.records) > 0 && !slices.Contains(functions, "run_pod") {
		functions = append(functions, "run_pod")
	}
	result := op.Result{Comment: fmt.Sprintf("Would forget %s.", args.Name)}
	if len(functions) == 0 || slices.Contains(functions, "run_pod") {
		for _, err := range cluster.unreadable {
			result.Warnings = append(result.Warnings, err.Error())
		}
	}
	change := op.Change{Old: "any success that was recorded without its name"}
	switch {
	case len(functions) > 1:
		return nil, op.Errorf(op.Conflict, "both %s and %s have a record named %q; choose one with function=", functions[0], functions[1], args.Name)
	case len(cluster.records) > 1:
		return nil, op.Errorf(op.Conflict, "both %s and %s have a record named %q; choose one with namespace=",
			cluster.records[0].Namespace, cluster.records[1].Namespace, args.Name)
	case len(cluster.records) == 1:
		if err := cluster.records[0].CheckIdle(); err != nil {
			return nil, fmt.Errorf("cannot forget %s: %w", args.Name, err)
		}
		change.Old, nameless = clusterRowOf(cluster.records[0]), nil
	case len(named) == 1:
		change.Old, nameless = onceRowOf(named[0].Records[len(named[0].Records)-1]), nil
	case len(nameless) == 0:
		return &op.Plan{Result: result}, op.Errorf(op.NotFound, "there is no record named %q; `saltbridge list_once` lists them", args.Name)
	}
	result.Changes = map[string]any{args.Name: change}
	return &op.Plan{
		Result: result,
		Apply: func(ctx context.Context) (op.Result, error) {
			if err := cluster.forget(ctx, call); err != nil {
				return op.Result{}, err
			}
			for _, removal := range slices.Concat(named, nameless) {
				if err := removal.Apply(); err != nil {
					return op.Result{}, err
				}
			}
			result.Comment = fmt.Sprintf("Forgot %s; its next call runs it.", args.Name)
			return result, nil
		},
	}, nil
}
