package nodes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/node"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/wait"
)

// drainFacts lets Recover finish a drain, and report all that it changed.
type drainFacts struct {
	Target  kube.Target       `json:"target"`
	Node    string            `json:"node"`
	Owner   string            `json:"owner"`
	Options node.DrainOptions `json:"options"`
	// Cordons and Evict are what the job set out to do.
	Cordons  bool      `json:"cordons"`
	Evict    []string  `json:"evict"`
	Deadline time.Time `json:"deadline"`

	WaitForVolumes bool `json:"wait_for_volumes,omitempty"`
}

// drainJob is a drain in progress.
type drainJob struct {
	drainFacts
	call   *op.Call
	client *kube.Client
	// cluster is as the operator is to name it, to undo the cordon.
	cluster kubeapi.KubeArgs
	report  report
}

// mark does what comes before the cordon.
func (j *drainJob) mark(ctx context.Context, args *drainArgs, survey node.DrainSurvey) error {
	edits := args.marks()
	if args.NoteWorkloads {
		workloads, err := survey.Workloads(ctx, j.client)
		if err != nil {
			return kubeapi.Error(err)
		}
		edits = append(edits, node.NoteEvicted(workloads))
	}
	if err := j.report.edit(ctx, j.client, edits...); err != nil {
		return err
	}
	// The label may be that of an attempt which ended during this very delay.
	_, justLeft := j.report.changes.Marks[corev1.LabelNodeExcludeBalancers]
	if args.LeaveLoadBalancers && args.LoadBalancerDelay > 0 && (justLeft || j.Cordons) {
		j.call.Progressf("giving the load balancers %v to drop the node", args.LoadBalancerDelay)
		if !wait.Pause(ctx, args.LoadBalancerDelay) {
			return kube.EndedWhile(ctx.Err(), "load_balancer_delay had not passed")
		}
	}
	return nil
}

// evict empties the cordoned node.
func (j *drainJob) evict(ctx context.Context) error {
	drained, err := node.Drain(ctx, j.client, j.Node, j.Options, func(state node.DrainReport) {
		j.call.Progress(op.Progress{
			Message: "waiting for " + strings.Join(state.Left, "; "),
			Done:    int64(state.Gone), Total: int64(state.Gone + len(state.Left)), Unit: "pods",
		})
	})
	evicted := slices.Concat(j.report.changes.Evicted, drained.Evicted)
	slices.Sort(evicted)
	j.report.changes.Evicted, j.report.staying = slices.Compact(evicted), drained.Staying
	if err == nil && j.WaitForVolumes {
		err = node.AwaitDetached(ctx, j.client, j.Node, func(what string) { j.call.Progressf("waiting for %s", what) })
	}
	return kubeapi.Error(err)
}

func (j *drainJob) conclude(ctx context.Context, err error) (op.Result, error) {
	if err != nil && !op.ShuttingDown(ctx) {
		err = j.explainCordon(ctx, err)
	}
	result := j.report.result()
	if err == nil {
		result.Comment += fmt.Sprintf(" It is drained: %d evicted.", len(j.report.changes.Evicted))
	}
	return result, err
}

func (f *Family) recoverDrain(ctx context.Context, call *op.Call, recorded op.Facts) (op.Result, error) {
	var facts drainFacts
	if err := recorded.Decode(&facts); err != nil {
		return op.Result{}, err
	}
	cluster := kubeapi.KubeArgs(facts.Target)
	client, current, err := f.readNode(ctx, call, NodeArgs{Node: facts.Node, KubeArgs: cluster})
	switch {
	case errors.Is(err, node.ErrUnknown):
		return op.Result{}, err
	case err != nil:
		return op.Result{}, facts.mayStillBeCordoned(err, cluster)
	case !current.Cordoned:
		if _, _, err := node.Change(ctx, client, current, node.Unmark(facts.Owner, false)); err != nil {
			return op.Result{}, kubeapi.Error(err)
		}
		return op.Result{}, op.ErrUndone
	}
	job := &drainJob{drainFacts: facts, call: call, client: client, cluster: cluster, report: report{node: current}}
	return job.conclude(ctx, job.resume(ctx))
}

// resume goes on with an interrupted drain, whose node is still cordoned.
func (j *drainJob) resume(ctx context.Context) error {
	j.noteOwnCordon()
	survey, err := node.SurveyDrain(ctx, j.client, j.Node, j.Options)
	if err != nil && !errors.Is(err, node.ErrUndrainable) {
		return kubeapi.Error(err)
	}
	j.report.changes.Evicted = slices.DeleteFunc(j.Evict, func(pod string) bool { return slices.Contains(survey.Evict, pod) })
	j.report.staying = survey.Staying
	if err != nil {
		return err
	}
	if len(survey.Evict) > 0 {
		// A daemon that was down for days must not evict what has come since.
		if time.Now().After(j.Deadline) {
			return op.Errorf(op.Timeout, "cannot drain node %s: its time ran out while the job was interrupted; still there: %s",
				j.Node, strings.Join(slices.Concat(survey.Evict, survey.Terminating), ", "))
		}
		j.call.KeepDeadline()
	}
	return j.evict(ctx)
}

// noteOwnCordon counts a cordon as a change if the job set out to make it.
func (j *drainJob) noteOwnCordon() {
	if j.Cordons && j.report.node.CordonOwner == j.Owner {
		j.report.changes.Unschedulable = cordoned
	}
}
