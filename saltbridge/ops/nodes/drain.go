package nodes

import (
	"context"
	"errors"
	"fmt"
	"time"

	"saltbridge/saltbridge/kube/node"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

type drainArgs struct {
	CordonArgs
	DrainSwitches
}

// DrainSwitches says how to drain.
type DrainSwitches struct {
	Force              bool             `arg:"force" help:"Also evict pods that no controller would replace."`
	IgnoreDaemonSets   bool             `arg:"ignore_daemonsets" help:"Leave the pods of DaemonSets on the node, instead of refusing to drain it."`
	DeleteEmptyDirData bool             `arg:"delete_emptydir_data" help:"Also evict pods with emptyDir volumes, whose data is lost."`
	GracePeriod        drainGrace       `arg:"grace_period" help:"How long each pod gets to stop. When unset or -1: the pod's own period. With 0 a pod counts as gone at once, while it may still run."`
	PodSelector        kubeapi.Selector `arg:"pod_selector" help:"Drain only the pods that match."`
	DisableEviction    bool             `arg:"disable_eviction" help:"Delete pods instead of evicting them, which bypasses disruption budgets."`
	SkipWaitForDelete  time.Duration    `arg:"skip_wait_for_delete_timeout" help:"Stop waiting for a pod this long after its grace period has run out, as on a dead node."`
	LeaveLoadBalancers bool             `arg:"leave_load_balancers" help:"First give the node the label that takes it out of external load balancers, until uncordon."`
	LoadBalancerDelay  time.Duration    `arg:"load_balancer_delay" help:"How long to wait between that label and the cordon. Kubernetes does not say when a balancer has followed."`
	KeepFromAutoscaler bool             `arg:"keep_from_autoscaler" help:"Keep the cluster autoscaler and Karpenter from removing the empty node, until uncordon."`
	WaitForVolumes     bool             `arg:"wait_for_volumes" help:"Also wait until the evicted pods' persistent volumes are detached."`
	NoteWorkloads      bool             `arg:"note_workloads" help:"Note on the node which workloads lose pods, for wait_evicted."`
}

// drainGrace is a duration, or kubectl's -1 for none.
type drainGrace struct {
	Period *time.Duration `json:"period"`
}

func (*drainGrace) ArgType() string { return "duration" }

func (g *drainGrace) DecodeArg(value any) error {
	var seconds int
	if op.DecodeValue(value, &seconds) == nil && seconds < 0 {
		return nil
	}
	return op.DecodeValue(value, &g.Period)
}

func (f *Family) drainOperation() *op.Operation {
	return op.Declare(op.Spec[drainArgs]{
		Info: op.Info{
			Function: "drain", State: "node_drained", Kind: op.State, Timeout: 10 * time.Minute,
			Codes: map[error]op.Code{node.ErrUndrainable: op.Refused, node.ErrUnknown: op.NotFound},
			Help: `Cordon a node, evict its pods, and wait until they are gone.

Evictions respect disruption budgets, and the switches are those of kubectl
drain. If a pod needs a switch that is not set, nothing is changed. At the
deadline the call fails, and names each pod that is left and why. A drain that
fails leaves the node cordoned, and says how to undo that. A dry run lists the
pods that would be evicted.`,
			Example: "worker-1 ignore_daemonsets=true timeout=15m",
			StateExample: `worker-1:
  saltbridge.node_drained:
    - ignore_daemonsets: true
    - delete_emptydir_data: true
    - timeout: 15m
`,
		},
		Locks:   (*drainArgs).locks,
		Plan:    f.planDrain,
		Recover: f.recoverDrain,
	})
}

func (a *DrainSwitches) options() node.DrainOptions {
	return node.DrainOptions{
		Force: a.Force, IgnoreDaemonSets: a.IgnoreDaemonSets, DeleteEmptyDirData: a.DeleteEmptyDirData,
		DisableEviction: a.DisableEviction, PodSelector: string(a.PodSelector),
		GracePeriod: a.GracePeriod.Period, SkipWaitForDelete: a.SkipWaitForDelete,
	}
}

func (a *drainArgs) marks() (edits []node.Edit) {
	if a.LeaveLoadBalancers {
		edits = append(edits, node.LeaveLoadBalancers(a.Owner))
	}
	if a.KeepFromAutoscaler {
		edits = append(edits, node.KeepFromAutoscalers(a.Owner))
	}
	return edits
}

func (f *Family) planDrain(ctx context.Context, call *op.Call, args *drainArgs) (*op.Plan, error) {
	client, current, err := f.readNode(ctx, call, args.NodeArgs)
	if err != nil && !call.Test && !errors.Is(err, node.ErrUnknown) {
		err = cordonUnknown(err, client, args)
	}
	if err != nil {
		return nil, err
	}
	survey, err := node.SurveyDrain(ctx, client, current.Name, args.options())
	planned := report{node: current, notesWorkloads: args.NoteWorkloads}
	var marks node.Difference
	if err == nil {
		marks, err = current.Preview(args.marks()...)
	}
	if err != nil {
		return &op.Plan{Result: planned.result()}, stillCordoned(kubeapi.Error(err), current, args.Owner, args.KubeArgs)
	}
	planned.changes.Evicted, planned.staying = survey.Evict, survey.Staying
	planned.changes.add(marks)
	if !current.Cordoned {
		planned.changes.Unschedulable = cordoned
	}
	plan := &op.Plan{Result: planned.result()}
	if current.Cordoned && len(survey.Evict)+len(survey.Terminating) == 0 && marks.Empty() {
		plan.Comment += " It has no pods to evict."
		if args.WaitForVolumes && !call.Test {
			err = node.AwaitDetached(ctx, client, current.Name, func(what string) { call.Progressf("waiting for %s", what) })
		}
		if err != nil {
			return plan, stillCordoned(kubeapi.Error(err), current, args.Owner, args.KubeArgs)
		}
		return plan, nil
	}
	plan.Comment = fmt.Sprintf("Node %s would be drained: %d to evict, %d already terminating.",
		current.Name, len(survey.Evict), len(survey.Terminating))
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		facts := drainFacts{
			Target: client.Target, Node: current.Name, Owner: args.Owner, Options: args.options(),
			Cordons: !current.Cordoned, Evict: survey.Evict, WaitForVolumes: args.WaitForVolumes,
		}
		facts.Deadline, _ = ctx.Deadline()
		if err := call.Record(facts); err != nil {
			return report{node: current}.result(), stillCordoned(err, current, args.Owner, args.KubeArgs)
		}
		job := &drainJob{drainFacts: facts, call: call, client: client, cluster: args.KubeArgs}
		job.report = report{node: current, notesWorkloads: args.NoteWorkloads}
		err := job.mark(ctx, args, survey)
		if err == nil {
			err = job.report.cordon(ctx, client, args.Owner)
		}
		if err == nil {
			err = job.evict(ctx)
		}
		return job.conclude(ctx, err)
	}
	return plan, nil
}
