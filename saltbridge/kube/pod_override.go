package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	strictjson "sigs.k8s.io/json"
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

var booleanWords = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

// PullPolicies maps each spelling, in lower case, to its policy.
var PullPolicies = map[string]corev1.PullPolicy{
	"always": corev1.PullAlways, "never": corev1.PullNever, "missing": corev1.PullIfNotPresent, "ifnotpresent": corev1.PullIfNotPresent,
}

// conform reads a value as its field's type means it: yes is a boolean, and one
// item is a list. What still does not fit is left for the decoder to refuse.
func conform(value any, key string, t reflect.Type) any {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	text, isText := value.(string)
	entries, isMap := value.(map[string]any)
	switch {
	case t.Kind() == reflect.Slice && value != nil:
		items, isList := value.([]any)
		if !isList {
			items = []any{value}
		}
		conformed := make([]any, len(items))
		for i, item := range items {
			conformed[i] = conform(item, key, t.Elem())
		}
		return conformed
	case t.Kind() == reflect.Struct && isMap:
		entries = maps.Clone(entries)
		for _, field := range reflect.VisibleFields(t) {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			// Only the fields of an inlined struct are the map's own keys.
			if entry, given := entries[name]; given && (len(field.Index) == 1 || isInlined(t.Field(field.Index[0]))) {
				entries[name] = conform(entry, name, field.Type)
			}
		}
		return entries
	case isText:
		if read, ok := readText(strings.TrimSpace(text), key, t); ok {
			return read
		}
	}
	return value
}

// readText takes the spellings that saltbridge's own arguments have.
func readText(text, key string, t reflect.Type) (value any, ok bool) {
	isInteger := t.Kind() == reflect.Int32 || t.Kind() == reflect.Int64
	switch {
	case t.Kind() == reflect.Bool:
		value, ok = booleanWords[strings.ToLower(text)]
	case t == reflect.TypeFor[corev1.PullPolicy]():
		value, ok = PullPolicies[strings.ToLower(text)]
	case key == "image" && t.Kind() == reflect.String:
		return strings.TrimPrefix(text, "docker://"), true
	case isInteger && (key == "mode" || key == "defaultMode"):
		mode, err := strconv.ParseUint(strings.TrimPrefix(text, "0o"), 8, 9)
		return mode, err == nil
	case isInteger:
		if span, err := time.ParseDuration(text); err == nil && strings.HasSuffix(key, "Seconds") {
			return span / time.Second, span%time.Second == 0
		}
		number, err := strconv.ParseInt(text, 10, 64)
		return number, err == nil
	}
	return value, ok
}

func isInlined(field reflect.StructField) bool {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name == ""
}

// overriddenPod merges the override into the default pod, and refuses whatever
// would have to be ignored.
func overriddenPod(override map[string]any) (*corev1.Pod, error) {
	text, err := json.Marshal(conform(deepMerge(defaultPod(), override), "", reflect.TypeFor[corev1.Pod]()))
	if err != nil {
		return nil, err
	}
	pod := &corev1.Pod{}
	unknown, err := strictjson.UnmarshalStrict(text, pod)
	switch {
	case err != nil:
		return nil, err
	case len(unknown) > 0 && override["spec"] == nil && override["metadata"] == nil:
		return nil, fmt.Errorf("%w; the override is a whole Pod, so most fields go under spec", errors.Join(unknown...))
	case len(unknown) > 0:
		return nil, errors.Join(unknown...)
	case pod.APIVersion != "v1" || pod.Kind != "Pod":
		return nil, fmt.Errorf("want a v1 Pod, got a %s %s", pod.APIVersion, pod.Kind)
	case !reflect.DeepEqual(pod.Status, corev1.PodStatus{}):
		return nil, errors.New("a new pod cannot have a status")
	case len(pod.Spec.Containers) == 0:
		return nil, errors.New("spec.containers is empty")
	case pod.Spec.RestartPolicy != corev1.RestartPolicyNever:
		return nil, fmt.Errorf("spec.restartPolicy must be Never for the pod to run exactly once, not %q", pod.Spec.RestartPolicy)
	}
	for _, container := range pod.Spec.Containers {
		if policy := container.RestartPolicy; policy != nil && *policy != corev1.ContainerRestartPolicyNever || len(container.RestartPolicyRules) > 0 {
			return nil, fmt.Errorf("the container %q may not be restarted, for the pod to run exactly once", container.Name)
		}
	}
	return pod, nil
}
