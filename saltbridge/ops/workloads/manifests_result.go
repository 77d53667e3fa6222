package workloads

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"saltbridge/saltbridge/kube/apply"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

// manifestPlan needs no Recover. The manifests may hold Secrets, so they are not
// recorded; the repeated call goes on from what the cluster holds, and reports
// the changes of both.
func manifestPlan(set *apply.Set, work *apply.Plan) *op.Plan {
	changes := work.Changes()
	plan := &op.Plan{Result: manifestResult(set, work, changes)}
	if work.IsDone() {
		return plan
	}
	if len(changes) > 0 {
		plan.Comment = fmt.Sprintf("Would change the set %s: %s.", set.Name, countActions(changes))
	} else if len(work.Unready) > 0 {
		plan.Comment = "Would wait for " + apply.Brief(work.Unready) + "."
	}
	plan.AtRisk = plan.Changes
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		made, err := work.Apply(ctx)
		result := manifestResult(set, work, made)
		if err != nil {
			result.Comment = ""
		}
		return result, kubeapi.Error(err)
	}
	return plan
}

func manifestResult(set *apply.Set, work *apply.Plan, changes apply.Changes) op.Result {
	objects := []string{}
	for _, id := range work.IDs() {
		objects = append(objects, id.String())
	}
	result := op.Result{
		Changes:  map[string]any{},
		Data:     map[string]any{"objects": objects, "left": append([]string{}, work.Left...), "inventory": set.Inventory()},
		Warnings: work.Warnings,
	}
	for name, change := range changes {
		result.Changes[name] = change
	}
	switch unawaited := work.Unawaited(); {
	case len(objects) == 0 && len(work.Left) == 0:
		result.Comment = fmt.Sprintf("The set %s is absent", set.Name)
	case len(objects) == 0:
		result.Comment = fmt.Sprintf("The set %s is absent but for what is kept", set.Name)
	case unawaited > 0:
		result.Comment = fmt.Sprintf("The set %s is applied, and %d of its %d objects were not waited for", set.Name, unawaited, len(objects))
	default:
		result.Comment = fmt.Sprintf("The set %s is applied and ready", set.Name)
	}
	if len(changes) > 0 {
		result.Comment += ": " + countActions(changes)
	}
	result.Comment += "."
	if len(work.Left) > 0 {
		result.Comment += " Left in the cluster: " + apply.Brief(work.Left) + "."
	}
	return result
}

// countActions is as in "2 created, 1 updated".
func countActions(changes apply.Changes) string {
	counts := map[apply.Action]int{}
	for _, change := range changes {
		counts[change.Action]++
	}
	var parts []string
	for _, action := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d %s", counts[action], action))
	}
	return strings.Join(parts, ", ")
}
