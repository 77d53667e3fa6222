package ready

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/yaml"

	"saltbridge/saltbridge/kube/definition"
)

func TestVerdicts(t *testing.T) {
	declared := definition.Schema{"properties": map[string]any{"conditions": map[string]any{}}}
	for _, c := range []struct{ kind, object, missing string }{
		{"ConfigMap", ``, ""},
		{"Pod", `status: {phase: Succeeded}`, ""},
		{"Pod", `status: {conditions: [{type: Ready, status: "True"}]}`, ""},
		{"Pod", `status: {containerStatuses: [{name: a, state: {waiting: {reason: ErrImagePull}}}]}`, "ErrImagePull"},
		{"Pod", `status: {phase: Failed}`, "Failed"},
		{"Job.batch", `spec: {suspend: true}`, ""},
		{"Job.batch", `status: {active: 1}`, "not completed"},
		{"ReplicaSet.apps", `spec: {replicas: 2}, status: {availableReplicas: 1}`, "1 of 2"},
		{"PodDisruptionBudget.policy", `status: {observedGeneration: 1}`, "generation 2"},
		{"APIService.apiregistration.k8s.io", `status: {conditions: [{type: Available, status: "False", reason: NoEndpoints}]}`, "NoEndpoints"},
		{"CustomResourceDefinition.apiextensions.k8s.io", `status: {conditions: [{type: NamesAccepted, status: "True"}]}`, "Established"},
		{"", ``, "no controller"},
		{"", `status: {observedGeneration: 2}`, ""},
		{"", `status: {observedGeneration: 1, conditions: [{type: Ready, status: "True"}]}`, "generation 2"},
		{"", `status: {conditions: [{type: Available, status: "True"}, {type: Progressing, status: "True"}]}`, ""},
		{"", `status: {conditions: [{type: Ready, status: Unknown}, {type: Available, status: "True"}]}`, "Ready is Unknown"},
		{"", `status: {conditions: [{type: Ready, status: "True"}, {type: Reconciling, status: "True"}]}`, "Reconciling"},
		{"", `status: {conditions: [{type: Degraded, status: "True"}]}`, "Degraded"},
		{"", `status: {phase: Provisioning}`, "Provisioning"},
		{"", `status: {phase: Running}`, ""},
	} {
		var object map[string]any
		if err := yaml.Unmarshal([]byte("{metadata: {generation: 2}, "+c.object+"}"), &object); err != nil {
			t.Fatal(err)
		}
		got := custom(object, declared)
		if c.kind != "" {
			got = builtIn(c.kind, object)
		}
		if (got.Missing == "") != (c.missing == "") || !strings.Contains(got.Missing, c.missing) {
			t.Errorf("%s %s: got %q, want %q", c.kind, c.object, got.Missing, c.missing)
		}
	}
	if got := custom(fieldsOf{}, nil); got != (Verdict{}) {
		t.Errorf("a kind without a status: got %v", got)
	}
}
