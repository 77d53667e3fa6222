package workloads

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"saltbridge/saltbridge/kube/workload"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

type rolloutArgs struct {
	Name          string           `arg:"name" help:"A workload, as in daemonset/calico-node or calico-node; or a label of several words, when the other arguments say what to wait for."`
	Workloads     []string         `arg:"workloads" help:"Several workloads, each as kind/name or by its name alone."`
	Namespace     string           `arg:"namespace" help:"Where to look. When unset: the context's namespace. With no workload and no selector, all its workloads are awaited."`
	Selector      kubeapi.Selector `arg:"selector" help:"Wait for every Deployment, DaemonSet and StatefulSet that matches."`
	Image         string           `arg:"image" help:"Also wait until each workload runs this image, in one of its containers."`
	ChangeTimeout time.Duration    `arg:"change_timeout" default:"20s" help:"How long to wait for a change that may never come: a new generation after a watch has fired, or the first workload of an empty namespace. At most half of timeout is spent on it."`
	kubeapi.KubeArgs
}

// Validate refuses what is wrong whichever state it comes from.
func (a *rolloutArgs) Validate() error {
	_, err := a.rollouts(a.Name)
	return err
}

// rollouts says what to wait for. It never lets a mistyped workload pass for a
// label: a label has several words, or is a state's ID that no workload could have.
func (a *rolloutArgs) rollouts(stateID string) (workload.Rollouts, error) {
	which := workload.Rollouts{Namespace: a.Namespace, Selector: string(a.Selector), ChangeTimeout: a.ChangeTimeout}
	texts := a.Workloads
	named, notWorkload := workload.Parse(a.Name)
	switch {
	case named.Kind != "":
		texts = append([]string{a.Name}, texts...)
	case a.Name == "" || a.Selector != "" || len(texts) > 0:
	case notWorkload == nil:
		texts = []string{a.Name}
	case strings.Contains(a.Name, "/"), a.Name != stateID && !strings.ContainsFunc(a.Name, unicode.IsSpace):
		return which, notWorkload
	}
	for _, text := range texts {
		parsed, err := workload.Parse(text)
		if err != nil {
			return which, err
		}
		which.Workloads = append(which.Workloads, parsed)
	}
	switch {
	case len(texts) > 0 && a.Selector != "":
		return which, errors.New("name workloads or give a selector, not both")
	case len(texts) == 0 && a.Selector == "" && a.Namespace == "":
		return which, errors.New("say what to wait for: a name such as deployment/web, workloads, a selector or a namespace")
	case a.Image == "":
		return which, nil
	}
	var err error
	if which.Image, err = workload.ParseImage(a.Image); err != nil {
		return which, fmt.Errorf(`argument "image": %w`, err)
	}
	return which, nil
}

// mayMeanNamespace reports whether a state's ID, which was taken for a
// workload's name, may have been meant as a label.
func (a *rolloutArgs) mayMeanNamespace(stateID string) bool {
	named, err := workload.Parse(a.Name)
	return err == nil && named.Kind == "" && a.Name == stateID && a.Selector == "" && len(a.Workloads) == 0
}

func (f *Family) rolloutOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[rolloutArgs]{
		Info: op.Info{
			Function: "wait_rollout", State: "rollout_finished", Kind: op.State, Timeout: 10 * time.Minute,
			Codes: map[error]op.Code{workload.ErrNone: op.NotFound, workload.ErrStuck: op.Unhealthy},
			Help: `Wait until Deployments, DaemonSets or StatefulSets have rolled out.

A workload has rolled out when its controller has seen its current generation,
and all its pods are updated and available. A workload that does not exist yet
is waited for, and so is a new generation after a watch has fired. The call
changes nothing. It fails early if a Deployment stays past its progress
deadline. A dry run does not wait.`,
			Example: "daemonset/calico-node namespace=kube-system",
			StateExample: `cluster DNS is up:
  saltbridge.rollout_finished:
    - namespace: kube-system
    - selector: k8s-app=kube-dns
`,
		},
		Plan: f.planRollout,
	})}
}

func (f *Family) planRollout(ctx context.Context, call *op.Call, args *rolloutArgs) (*op.Plan, error) {
	which, err := args.rollouts(call.StateID)
	if err != nil {
		return nil, &op.Error{Code: op.BadArgument, Err: err}
	}
	client, err := f.Cluster.Client(call, args.KubeArgs)
	if err != nil {
		return nil, err
	}
	which.Namespace, which.ExpectChange = cmp.Or(which.Namespace, client.Namespace), call.Triggered
	wait := workload.NewWait(client, which)
	report, err := wait.Survey(ctx)
	if err != nil {
		return nil, kubeapi.Error(err)
	}
	plan := &op.Plan{Result: rolloutResult(which, report)}
	if len(report.Pending) == 0 {
		return plan, nil
	}
	plan.Comment = "Would wait for " + strings.Join(report.Pending, "; ") + "."
	for _, absent := range report.Absent {
		plan.Warnings = append(plan.Warnings, fmt.Sprintf("Something has yet to create %s in namespace %s", absent, which.Namespace))
	}
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		report, err := wait.Await(ctx, func(report workload.Report) {
			total := len(report.Statuses) + len(report.Absent)
			call.Progress(op.Progress{
				Message: "waiting for " + strings.Join(report.Pending, "; "),
				Done:    int64(total - len(report.Pending)), Total: int64(total), Unit: "workloads",
			})
		})
		if err != nil && len(report.Absent) > 0 && args.mayMeanNamespace(call.StateID) {
			err = fmt.Errorf("%w. Correct the name, or to wait for the whole namespace give the state an ID of several words", err)
		}
		return rolloutResult(which, report), kubeapi.Error(err)
	}
	return plan, nil
}

func rolloutResult(which workload.Rollouts, report workload.Report) op.Result {
	names, states := make([]string, len(report.Statuses)), map[string]string{}
	for i, status := range report.Statuses {
		names[i] = status.String()
		states[names[i]] = cmp.Or(status.Missing, "finished")
	}
	result := op.Result{
		Comment: fmt.Sprintf("Rolled out in namespace %s: %s.", which.Namespace, strings.Join(names, ", ")),
		Data:    map[string]any{"namespace": which.Namespace, "workloads": states},
	}
	if report.WholeNamespace {
		result.Comment += " Those are all its workloads."
	}
	if len(report.Unchanged) > 0 {
		result.Comment += fmt.Sprintf(" A watch fired, but no new generation came during the wait for %s.",
			strings.Join(report.Unchanged, ", "))
	}
	return result
}
