package pod

import (
	"fmt"
	"strings"
	"testing"

	"saltbridge/saltbridge/kube/kubetest"

	corev1 "k8s.io/api/core/v1"
)

func TestJudgePod(t *testing.T) {
	const (
		mainDone   = "{name: main, state: {terminated: {exitCode: 0}}}"
		secondDone = "{name: second, state: {terminated: {exitCode: 0}}}"
		bothDone   = "containerStatuses: [" + mainDone + ", " + secondDone
	)
	run := Run{Containers: []string{"main", "second"}}
	for text, want := range map[string]string{
		"status: {" + bothDone + ", {name: injected, state: {running: {}}}]}":                                                 `exit 0, awaits "", <nil>`,
		"status: {containerStatuses: [" + mainDone + ", {name: second, state: {running: {}}}]}":                               `exit 0, awaits "the container second is running", <nil>`,
		"status: {containerStatuses: [{name: second, state: {terminated: {exitCode: 3}}}]}":                                   "the container second failed with exit code 3",
		"{metadata: {deletionTimestamp: '2030-01-01T00:00:00Z'}, status: {" + bothDone + "]}}":                                `exit none, awaits "", it was deleted`,
		"status: {phase: Failed, reason: Evicted, message: low on memory, " + bothDone + "]}":                                 `exit none, awaits "", the cluster stopped it: Evicted: low on memory`,
		"status: {phase: Succeeded, conditions: [{type: DisruptionTarget, status: 'True', reason: Shut}], " + bothDone + "]}": "the cluster stopped it: Shut",
		"status: {phase: Failed}": "it is in the phase Failed",
		"spec: {nodeName: n1}":    "the kubelet of node n1 has not started it",
		"{spec: {initContainers: [{name: side, restartPolicy: Always}]}, status: {initContainerStatuses: [{name: side, state: {terminated: {exitCode: 137}}}], " + bothDone + "]}}": `exit 0, awaits "", <nil>`,
	} {
		state, err := run.judge(kubetest.FromYAML[corev1.Pod](t, text))
		exit := "none"
		if state.ExitCode != nil {
			exit = fmt.Sprint(*state.ExitCode)
		}
		if got := fmt.Sprintf("exit %s, awaits %q, %v", exit, state.Awaited, err); !strings.Contains(got, want) {
			t.Errorf("%s:\ngot  %s\nwant %s", text, got, want)
		}
	}
}

func TestOnlyAnEndedPodIsDeletedWithoutGrace(t *testing.T) {
	for text, want := range map[string]int64{
		"{spec: {containers: [{}]}, status: {containerStatuses: [{state: {terminated: {}}}]}}":                                0,
		"{spec: {containers: [{}], terminationGracePeriodSeconds: 0}, status: {containerStatuses: [{state: {running: {}}}]}}": 1,
		"spec: {containers: [{}], terminationGracePeriodSeconds: 600}":                                                        longestGrace,
	} {
		if got := graceFor(kubetest.FromYAML[corev1.Pod](t, text)); got != want {
			t.Errorf("%s: got %d, want %d", text, got, want)
		}
	}
}

func TestASidecarLingersOnlyOnceTheJobHasEnded(t *testing.T) {
	run := Run{Containers: []string{"main"}, Sidecars: []string{"side"}}
	for states, want := range map[[2]string]string{
		{"terminated: {exitCode: 0}", "running: {}"}:               "[side] <nil>",
		{"running: {}", "running: {}"}:                             "[] <nil>",
		{"terminated: {exitCode: 0}", "waiting: {}"}:               "[] <nil>",
		{"terminated: {exitCode: 0}", "terminated: {exitCode: 3}"}: "[] the container side failed with exit code 3 ()",
	} {
		text := fmt.Sprintf("status: {containerStatuses: [{name: main, state: {%s}}, {name: side, state: {%s}}]}", states[0], states[1])
		state, err := run.judge(kubetest.FromYAML[corev1.Pod](t, text))
		if got := fmt.Sprint(state.Lingering, err); got != want {
			t.Errorf("%s: got %s", states, got)
		}
	}
}
