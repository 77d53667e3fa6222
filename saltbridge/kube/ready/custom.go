package ready

import (
	"slices"
	"strings"

	"saltbridge/saltbridge/kube/definition"
)

// readyConditions are the names that controllers give to readiness. The first
// that an object has decides.
var readyConditions = []string{"Ready", "Available", "Programmed", "Established", "Healthy", "Succeeded", "Complete", "Accepted"}

var unreadyPhases = []string{"pending", "creating", "initializing", "provisioning", "progressing", "updating", "failed", "error"}

// custom judges a custom kind by the conventions that controllers follow. If its
// definition declares a status that tells readiness, silence is not readiness.
func custom(object fieldsOf, declared definition.Schema) Verdict {
	status := object.part("status")
	if verdict := current(object, status); verdict.Missing != "" {
		return verdict
	}
	for _, name := range []string{"Stalled", "Reconciling"} {
		if condition := status.condition(name); condition.isTrue() {
			return Verdict{Missing: condition.describe()}
		}
	}
	for _, name := range readyConditions {
		if condition := status.condition(name); condition != nil {
			if verdict := current(object, condition); verdict.Missing != "" {
				return verdict
			}
			return needs(status, name)
		}
	}
	for _, name := range []string{"Failed", "Degraded", "Progressing"} {
		if condition := status.condition(name); condition.isTrue() {
			return Verdict{Missing: condition.describe()}
		}
	}
	phase := status.text("phase")
	if slices.Contains(unreadyPhases, strings.ToLower(phase)) {
		return pending("its phase is %s", phase)
	}
	hasReported := phase != "" || len(status.list("conditions")) > 0 || status.number("observedGeneration") > 0
	isDeclared := func(name string) bool { return declared.Property(name) != nil }
	if !hasReported && slices.ContainsFunc([]string{"conditions", "phase", "observedGeneration"}, isDeclared) {
		return pending("no controller has reported on it; if none will, name its kind in skip_wait")
	}
	return Verdict{}
}

// current is observed, for controllers that may not say what they have seen.
func current(object, report fieldsOf) Verdict {
	if _, says := report["observedGeneration"].(int64); !says {
		return Verdict{}
	}
	return observed(object, report)
}
