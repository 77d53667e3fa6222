package nodes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/node"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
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
}

// evict empties the cordoned node, and adds that to result. The pods in earlier
// were evicted before the job was interrupted.
func (f drainFacts) evict(ctx context.Context, call *op.Call, client *kube.Client, result op.Result, earlier []string) (op.Result, error) {
	report, err := node.Drain(ctx, client, f.Node, f.Options, func(report node.DrainReport) {
		call.Progress(op.Progress{
			Message: "waiting for " + strings.Join(report.Left, "; "),
			Done:    int64(report.Gone), Total: int64(report.Gone + len(report.Left)), Unit: "pods",
		})
	})
	evicted := slices.Compact(slices.Sorted(slices.Values(slices.Concat(earlier, report.Evicted))))
	addDrainedPods(&result, evicted, report.Staying)
	result.Comment += fmt.Sprintf(" It is drained: %d evicted.", len(evicted))
	return result, kubeapi.Error(err)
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
		return op.Result{}, op.ErrUndone
	}
	result, err := facts.resume(ctx, call, client, current)
	return facts.failed(ctx, client, cluster, result, err)
}

// resume goes on with an interrupted drain, whose node is still cordoned.
func (f drainFacts) resume(ctx context.Context, call *op.Call, client *kube.Client, current node.Node) (op.Result, error) {
	result := nodeResult(current)
	if f.Cordons && current.CordonOwner == f.Owner {
		result.Changes = cordonChange(true)
	}
	survey, err := node.SurveyDrain(ctx, client, current.Name, f.Options)
	if err != nil && !errors.Is(err, node.ErrUndrainable) {
		return result, kubeapi.Error(err)
	}
	earlier := slices.DeleteFunc(f.Evict, func(pod string) bool { return slices.Contains(survey.Evict, pod) })
	// A daemon that was down for days must not evict what has come since.
	if err == nil && len(survey.Evict) > 0 && time.Now().After(f.Deadline) {
		err = op.Errorf(op.Timeout, "cannot drain node %s: its time ran out while the job was interrupted; still there: %s",
			current.Name, strings.Join(slices.Concat(survey.Evict, survey.Terminating), ", "))
	}
	if err != nil {
		addDrainedPods(&result, earlier, survey.Staying)
		return result, err
	}
	if len(survey.Evict) > 0 {
		call.KeepDeadline()
	}
	return f.evict(ctx, call, client, result, earlier)
}

func addDrainedPods(result *op.Result, evicted []string, staying map[string]string) {
	if len(evicted) > 0 {
		changes := map[string]any{"evicted": evicted}
		maps.Copy(changes, result.Changes)
		result.Changes = changes
	}
	result.Data["staying"] = staying
	for _, pod := range slices.Sorted(maps.Keys(staying)) {
		if node.DeservesWarning(staying[pod]) {
			result.Warnings = append(result.Warnings, fmt.Sprintf("Pod %s stays on the node: %s", pod, staying[pod]))
		}
	}
}
