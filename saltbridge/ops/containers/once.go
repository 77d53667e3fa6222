package containers

import (
	"context"
	"fmt"
	"slices"
	"time"

	"saltbridge/saltbridge/kube/podonce"
	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/running"
)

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
	return running.OnceFunctions
}

func (f *Family) onceOperations() []*op.Operation {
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
				cluster, err := readClusterRecords(ctx, f, call, args.ClusterOnceArgs, args.Name)
				if err != nil && args.namesCluster() {
					return nil, err
				}
				if err != nil {
					cluster.unreadable = append(cluster.unreadable, err)
				}
				return &op.Plan{Result: listOnce(f.Once, cluster, args.Name)}, nil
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
					locks = append(locks, running.OnceLock(function, args.Name))
				}
				return locks
			},
			Plan: func(ctx context.Context, call *op.Call, args *forgetOnceArgs) (*op.Plan, error) {
				return planForgetOnce(ctx, f, call, args)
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

func planForgetOnce(ctx context.Context, f *Family, call *op.Call, args *forgetOnceArgs) (*op.Plan, error) {
	var named, nameless []*once.Removal
	var functions []string
	for _, function := range args.functions() {
		if removal := f.Once.PlanRemoval(function, args.Name); len(removal.Records) > 0 {
			named, functions = append(named, removal), append(functions, function)
		} else if removal.Nameless {
			nameless = append(nameless, removal)
		}
	}
	var cluster clusterRecords
	if slices.Contains(args.functions(), "run_pod") {
		var err error
		cluster, err = readClusterRecords(ctx, f, call, args.ClusterOnceArgs, args.Name)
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
