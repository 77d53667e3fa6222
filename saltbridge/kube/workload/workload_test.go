package workload

import (
	"testing"

	"saltbridge/saltbridge/kube/kubetest"
)

func checkStatuses[T any](t *testing.T, statusOf func(*T) Status, cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		status := statusOf(kubetest.FromYAML[T](t, text))
		if status.stalled != nil {
			status.Missing += " (stuck)"
		}
		if status.Missing != want {
			t.Errorf("%s: got %q, want %q", text, status.Missing, want)
		}
	}
}

func TestDeploymentStatus(t *testing.T) {
	const exceeded = "conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]"
	checkStatuses(t, deploymentStatus, map[string]string{
		"status: {replicas: 1, updatedReplicas: 1, availableReplicas: 1, " + exceeded + "}": "",
		"spec: {replicas: 0}": "",
		"{metadata: {generation: 2}, status: {observedGeneration: 1, " + exceeded + "}}": "its controller has not yet seen generation 2",
		"status: {replicas: 2, updatedReplicas: 1, availableReplicas: 1}":                "2 pods exist and 1 are wanted",
		"status: {replicas: 1, updatedReplicas: 1, " + exceeded + "}":                    "0 of 1 pods are available (stuck)",
		"{spec: {paused: true}, status: {replicas: 1, availableReplicas: 1}}":            "0 of 1 pods are updated; it is paused",
		"status: {conditions: [{type: ReplicaFailure, message: exceeded quota}]}":        "0 of 1 pods are updated; exceeded quota",
	})
}

func TestDaemonSetStatus(t *testing.T) {
	checkStatuses(t, daemonSetStatus, map[string]string{
		"status: {desiredNumberScheduled: 2, updatedNumberScheduled: 2, numberAvailable: 2}": "",
		"status: {desiredNumberScheduled: 2, updatedNumberScheduled: 2, numberAvailable: 1}": "1 of 2 pods are available",
		"{spec: {updateStrategy: {type: OnDelete}}, status: {desiredNumberScheduled: 2}}":    "0 of 2 pods are updated" + onDeleteHint,
	})
}

func TestStatefulSetStatus(t *testing.T) {
	const partitioned = "spec: {replicas: 3, updateStrategy: {rollingUpdate: {partition: 2}}}"
	checkStatuses(t, statefulSetStatus, map[string]string{
		"{" + partitioned + ", status: {replicas: 3, readyReplicas: 3, updatedReplicas: 1}}":        "",
		"{" + partitioned + ", status: {replicas: 3, readyReplicas: 3}}":                            "0 of 1 pods are updated",
		"{spec: {minReadySeconds: 5}, status: {replicas: 1, readyReplicas: 1, updatedReplicas: 1}}": "0 of 1 pods are available",
	})
}

func TestParseWorkload(t *testing.T) {
	for text, want := range map[string]string{
		"deploy/web": "deployment/web", " Deployment.apps / web ": "deployment/web", "ds/a.b/": "daemonset/a.b",
		"statefulsets.v1.apps/db": "statefulset/db", "Web": "web",
		"pod/web": "", "sts/": "", "sts/a/b": "", "/web": "", "a_b": "", "a,b": "",
	} {
		if got, err := Parse(text); got.String() != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %s, %v; want %s", text, got, err, want)
		}
	}
}

func FuzzParseWorkload(f *testing.F) {
	f.Add("deployments.apps/web")
	f.Fuzz(func(t *testing.T, text string) {
		if workload, err := Parse(text); err == nil {
			if again, err := Parse(workload.String()); again != workload {
				t.Errorf("%q gave %s, which reads back as %s, %v", text, workload, again, err)
			}
		}
	})
}
