package pod

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"saltbridge/saltbridge/kube/kubetest"

	corev1 "k8s.io/api/core/v1"
)

func manifestOf(t *testing.T, override string) (*corev1.Pod, error) {
	t.Helper()
	return Shape{Override: *kubetest.FromYAML[map[string]any](t, override), Image: "job"}.Manifest()
}

func TestEveryModeFieldTakesSaltsOctal(t *testing.T) {
	pod, err := manifestOf(t, `
spec:
  volumes:
  - secret: {defaultMode: 400, items: [{mode: 400}]}
  - configMap: {defaultMode: 400, items: [{mode: 400}]}
  - downwardAPI: {defaultMode: 400, items: [{mode: 400}]}
  - projected:
      defaultMode: 400
      sources:
      - secret: {items: [{mode: 400}]}
      - configMap: {items: [{mode: 400}]}
      - downwardAPI: {items: [{mode: 400}]}`)
	text, _ := json.Marshal(pod)
	if err != nil || strings.Count(string(text), `ode":256`) != 10 {
		t.Errorf("got %s, %v", text, err)
	}
}

func TestUsualModesAreReadInBothBases(t *testing.T) {
	for _, want := range []int64{0, 0o400, 0o440, 0o444, 0o550, 0o555, 0o600, 0o640, 0o644, 0o660, 0o664, 0o666, 0o700, 0o750, 0o755, 0o775} {
		digits := strconv.FormatInt(want, 8)
		fromSalt, _ := strconv.ParseInt(digits, 10, 64)
		for _, spelling := range []any{want, float64(want), fromSalt, digits, "0" + digits, "0o" + digits} {
			if got, err := readMode(spelling); got != want || err != nil {
				t.Errorf("%#v gave %#o, %v; want %#o", spelling, got, err, want)
			}
		}
	}
	for _, unclear := range []any{int64(500), int64(511), int64(200)} {
		_, err := readMode(unclear)
		kubetest.WantError(t, err, "quote the octal digits")
	}
	for _, bad := range []any{int64(-1), int64(800), int64(1777), "1777", "0800", "rw", true, 1.5} {
		_, err := readMode(bad)
		kubetest.WantError(t, err, "want a mode")
	}
}

func TestNoUsableModeIsWidened(t *testing.T) {
	for meant := range int64(widestMode + 1) {
		fromSalt, _ := strconv.ParseInt(strconv.FormatInt(meant, 8), 10, 64)
		for _, number := range []int64{meant, fromSalt} {
			if got, err := readMode(number); isUsable(meant) && err == nil && got != meant {
				t.Errorf("%#o, written as %d, gave %#o", meant, number, got)
			}
		}
	}
}

func TestEscalationStaysForbiddenUnlessTheOverrideNeedsIt(t *testing.T) {
	for spec, want := range map[string]string{
		"containers: [{resources: {limits: {cpu: 1}}}]":                             "false",
		"containers: [{name: job, securityContext: {runAsUser: 5}}, {name: other}]": "false",
		"containers: [{securityContext: null}]":                                     "false",
		"containers: [{securityContext: {privileged: false}}]":                      "false",
		"containers: [{securityContext: {capabilities: {add: [NET_ADMIN]}}}]":       "false",
		"containers: [{securityContext: {allowPrivilegeEscalation: true}}]":         "true",
		"containers: [{securityContext: {privileged: true}}]":                       "unset",
		"containers: [{securityContext: {capabilities: {add: [SYS_ADMIN]}}}]":       "unset",
		"containers: [{securityContext: {capabilities: {add: [CAP_SYS_ADMIN]}}}]":   "unset",
		"os: {name: windows}, containers: [{}]":                                     "unset",
	} {
		pod, err := manifestOf(t, "spec: {"+spec+"}")
		if err != nil {
			t.Fatal(err)
		}
		got := "unset"
		if security := pod.Spec.Containers[0].SecurityContext; security != nil && security.AllowPrivilegeEscalation != nil {
			got = fmt.Sprint(*security.AllowPrivilegeEscalation)
		}
		if got != want || *pod.Spec.AutomountServiceAccountToken || *pod.Spec.EnableServiceLinks {
			t.Errorf("%s: got %s, want %s", spec, got, want)
		}
	}
}

func TestErrorsNameTheFieldAndNotItsValue(t *testing.T) {
	for override, want := range map[string]string{
		"spec: {containers: [{env: [{name: A, value: 987654}]}]}":     "spec.containers[0].env[0].value: want text, got a number; quote it",
		"spec: {containers: [{env: [{name: A, 'value:987654': }]}]}":  `unknown field "spec.containers[0].env[0].value…"`,
		"spec: {containers: [{env: [A=987654]}]}":                     "env[0]: want a map, got text",
		"spec: {containers: [{resources: {limits: {cpu: x987654}}}]}": "limits.cpu: want a quantity",
		"spec: {priority: 987654.5}":                                  "spec.priority: want an integer",
		"spec: {priority: 987654987654}":                              "spec.priority: want an integer",
		"spec: {hostPID: x987654}":                                    "spec.hostPID: want true or false",
		"spec: {volumes: [{secret: {defaultMode: 987654}}]}":          "defaultMode: want a mode",
		"spec: {restartPolicy: x987654}":                              "must be Never",
		"metadata: {annotations: {pin: 987654}}":                      "metadata.annotations.pin: want text",
		"metadata: {creationTimestamp: x987654}":                      "metadata.creationTimestamp",
		"kind: x987654":                                               "want a v1 Pod",
	} {
		_, err := manifestOf(t, override)
		if kubetest.WantError(t, err, want); err != nil && strings.Contains(err.Error(), "987654") {
			t.Errorf("%v shows the value", err)
		}
	}
}
