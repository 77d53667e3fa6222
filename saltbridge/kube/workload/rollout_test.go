package workload

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"saltbridge/saltbridge/kube/kubetest"

	appsv1 "k8s.io/api/apps/v1"
)

const stalledDeployment = `
metadata:
  name: web
  namespace: apps
  managedFields: [{time: "SPEC_TIME", fieldsV1: {"f:spec": {}}}, {time: "2026-01-01T12:00:09Z", fieldsV1: {"f:status": {}}}]
spec:
  progressDeadlineSeconds: 600
  template: {metadata: {labels: {app: web}}, spec: {containers: [{image: IMAGE}]}}
status:
  replicas: 1
  updatedReplicas: 1
  conditions:
  - {type: Progressing, reason: ProgressDeadlineExceeded, lastUpdateTime: "2026-01-01T12:00:00Z", message: ReplicaSet "web-bad" has timed out progressing.}
`

func TestHowLongAStallIsWaitedOut(t *testing.T) {
	const before, after = "2026-01-01T11:50:00Z", "2026-01-01T12:00:05Z"
	failed := kubetest.FromYAML[appsv1.ReplicaSet](t, `{apiVersion: apps/v1, kind: ReplicaSet,
  spec: {template: {metadata: {labels: {app: web, pod-template-hash: bad}}, spec: {containers: [{image: bad}]}}}}`)
	for name, c := range map[string]struct {
		image, specTime string
		status          int
		fired           bool
		want            time.Duration
	}{
		"nothing was changed":           {"bad", before, http.StatusOK, false, stallGrace},
		"it was rolled back":            {"good", before, http.StatusOK, false, 10 * time.Minute},
		"its strategy was mended":       {"bad", after, http.StatusOK, false, 10 * time.Minute},
		"ReplicaSets may not be read":   {"bad", before, http.StatusForbidden, false, 10 * time.Minute},
		"a watch says that a fix comes": {"bad", before, http.StatusOK, true, time.Minute + stallGrace},
	} {
		client := kubetest.Scripted(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.status)
			_ = json.NewEncoder(w).Encode(failed)
		})
		deployment := kubetest.FromYAML[appsv1.Deployment](t, strings.NewReplacer("IMAGE", c.image, "SPEC_TIME", c.specTime).Replace(stalledDeployment))
		wait := NewWait(client, Rollouts{ExpectChange: c.fired, ChangeTimeout: time.Minute})
		var waited time.Duration
		for start := time.Now(); waited < time.Hour; waited += time.Second {
			if _, err := wait.judge(t.Context(), []Status{deploymentStatus(deployment)}, start.Add(waited)); errors.Is(err, ErrStuck) {
				break
			}
		}
		if waited != c.want {
			t.Errorf("%s: gave up after %s, want %s", name, waited, c.want)
		}
	}
}

func TestScalingIsNotTheChangeThatAWatchAnnounced(t *testing.T) {
	wait, now := NewWait(nil, Rollouts{ExpectChange: true, ChangeTimeout: time.Minute}), time.Now()
	for _, step := range []struct {
		text    string
		pending int
	}{
		{"{spec: {replicas: 0}}", 1},
		{"{spec: {replicas: 1}, status: {replicas: 1, updatedReplicas: 1, availableReplicas: 1}}", 1},
		{"{spec: {replicas: 0, minReadySeconds: 1}}", 0},
	} {
		report, err := wait.judge(t.Context(), []Status{deploymentStatus(kubetest.FromYAML[appsv1.Deployment](t, step.text))}, now)
		if err != nil || len(report.Pending) != step.pending {
			t.Errorf("%s: got %q, %v", step.text, report.Pending, err)
		}
	}
}

func TestImagesMatchAsARuntimeReadsThem(t *testing.T) {
	digest, other := "@sha256:"+strings.Repeat("a", 64), "@sha256:"+strings.Repeat("b", 64)
	for pair, want := range map[[2]string]bool{
		{"nginx", "docker.io/library/nginx:latest"}:   true,
		{"calico/node:v3", "calico/node:v3" + digest}: true,
		{"web" + digest, "web:1" + digest}:            true,
		{"web:1" + digest, "web:1" + other}:           false,
		{"web:1" + digest, "web:1"}:                   false,
		{"web", "web" + digest}:                       false,
		{"web:1", "web:1.1"}:                          false,
		{"web:1", "mirror.example/web:1"}:             false,
	} {
		wanted, err := ParseImage(pair[0])
		if got := wanted.isAmong([]string{"sidecar", pair[1]}); err != nil || got != want {
			t.Errorf("%s in a pod with %s: got %v, %v", pair[0], pair[1], got, err)
		}
	}
}
