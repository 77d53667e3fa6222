package pod

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"

	corev1 "k8s.io/api/core/v1"
)

const mainContainerName = "main"

// defaultPod runs once, with no token for the API and no way to gain privileges.
func defaultPod() map[string]any {
	return map[string]any{
		"apiVersion": "v1",
		"kind":       "Pod",
		"spec": map[string]any{
			"restartPolicy":                 "Never",
			"automountServiceAccountToken":  false,
			"enableServiceLinks":            false,
			"terminationGracePeriodSeconds": 10,
			"containers": []any{map[string]any{
				"name":            mainContainerName,
				"securityContext": map[string]any{"allowPrivilegeEscalation": false},
			}},
		},
	}
}

// deepMerge merges maps, and lets any other value but null replace the base.
// It changes neither argument.
func deepMerge(base, override any) any {
	baseMap, baseIsMap := base.(map[string]any)
	overrideMap, overrideIsMap := override.(map[string]any)
	switch {
	case override == nil:
		return base
	case !baseIsMap || !overrideIsMap:
		return override
	}
	merged := maps.Clone(baseMap)
	for key, value := range overrideMap {
		merged[key] = deepMerge(baseMap[key], value)
	}
	return merged
}

// overriddenPod merges the override into the default pod, and refuses whatever
// would have to be ignored.
func overriddenPod(override map[string]any, readMode modeReader) (*corev1.Pod, error) {
	merged, err := conformer{readMode}.conform(deepMerge(defaultPod(), override), "", reflect.TypeFor[corev1.Pod]())
	if errors.Is(err, errUnknownField) && override["spec"] == nil && override["metadata"] == nil {
		return nil, fmt.Errorf("%w; the override is a whole Pod, so most fields go under spec", err)
	}
	if err != nil {
		return nil, err
	}
	pod := &corev1.Pod{}
	switch text, err := json.Marshal(merged); {
	case err != nil || json.Unmarshal(text, pod) != nil:
		return nil, errors.New("it is not a Pod")
	case pod.APIVersion != "v1" || pod.Kind != "Pod":
		return nil, errors.New("want a v1 Pod; take out apiVersion and kind, and of a Job keep only its template")
	case !reflect.DeepEqual(pod.Status, corev1.PodStatus{}):
		return nil, errors.New("a new pod cannot have a status")
	case len(pod.Spec.Containers) == 0:
		return nil, errors.New("spec.containers is empty")
	case pod.Spec.RestartPolicy != corev1.RestartPolicyNever:
		return nil, errors.New("spec.restartPolicy must be Never, for the pod to run exactly once")
	}
	for i, container := range pod.Spec.Containers {
		policy := container.RestartPolicy
		if policy != nil && *policy != corev1.ContainerRestartPolicyNever || len(container.RestartPolicyRules) > 0 {
			return nil, fmt.Errorf("spec.containers[%d] may not be restarted, for the pod to run exactly once; "+
				"a sidecar may, under initContainers", i)
		}
	}
	return pod, nil
}
