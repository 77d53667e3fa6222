package pod

import (
	"encoding/json"
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/kube/kubetest"
)

func TestDeepMerge(t *testing.T) {
	const base = "{map: {a: 1, b: 2}, list: [1, 2], flag: true}"
	for override, want := range map[string]string{
		"{map: {b: 3, c: 4}, list: [3]}":       "{map: {a: 1, b: 3, c: 4}, list: [3], flag: true}",
		"{map: {}, list: null}":                base,
		"{map: {a: 0}, list: [], flag: false}": "{map: {a: 0, b: 2}, list: [], flag: false}",
	} {
		if diff := cmp.Diff(*kubetest.FromYAML[any](t, want), deepMerge(*kubetest.FromYAML[any](t, base), *kubetest.FromYAML[any](t, override))); diff != "" {
			t.Errorf("%s:\n%s", override, diff)
		}
	}
}

func TestManifest(t *testing.T) {
	got, err := Shape{
		Override: *kubetest.FromYAML[map[string]any](t, `
spec:
  initContainers: [{name: tool-jq, image: mine}]
  containers:
  - image: ignored
    command: [kept]
    args: [replaced]
    env: [{name: A, value: old}, {name: C, value: $(A)}]
    resources: {limits: {memory: 1Gi}}
    securityContext: {privileged: true, runAsUser: 5}
  - {name: main, image: helper}
  volumes: [{name: host-path-0}, {name: tools}]`),
		Image: "job", PullPolicy: corev1.PullNever, Args: []string{"$(date)"}, Environment: map[string]string{"B": "b", "A": "$$"},
		HostPaths:  []container.Mount{{Source: "/etc/ssl", Target: "/ssl", ReadOnly: true, Propagation: "rslave"}},
		Tools:      []Tool{{Name: "JQ", Source: "/bin/jq"}, {Name: "rest", Image: "kit", Command: []string{"fill"}}},
		ToolsMount: "/t",
	}.Manifest()
	if err != nil {
		t.Fatal(err)
	}
	want := kubetest.FromYAML[corev1.PodSpec](t, `
restartPolicy: Never
automountServiceAccountToken: false
enableServiceLinks: false
terminationGracePeriodSeconds: 10
initContainers:
- name: tool-jq-2
  image: job
  imagePullPolicy: Never
  command: [cp, -RL, /bin/jq, /t/JQ]
  resources: &resources {limits: {memory: 1Gi}}
  securityContext: {runAsUser: 5, allowPrivilegeEscalation: false}
  volumeMounts: [&tools {name: tools-2, mountPath: /t}]
- {name: tool-rest, image: kit, imagePullPolicy: Never, command: [fill], resources: *resources, securityContext: {runAsUser: 5, allowPrivilegeEscalation: false}, volumeMounts: [*tools]}
- {name: tool-jq, image: mine, volumeMounts: [*tools]}
containers:
- name: main-2
  image: job
  imagePullPolicy: Never
  command: [kept]
  args: [$$(date)]
  env: [{name: A, value: $$$}, {name: B, value: b}, {name: C, value: $(A)}]
  resources: *resources
  securityContext: {privileged: true, runAsUser: 5}
  volumeMounts: [{name: host-path-0-2, mountPath: /ssl, readOnly: true, mountPropagation: HostToContainer}, *tools]
- {name: main, image: helper, volumeMounts: [*tools]}
volumes: [{name: host-path-0}, {name: tools}, {name: host-path-0-2, hostPath: {path: /etc/ssl}}, {name: tools-2, emptyDir: {}}]`)
	if diff := cmp.Diff(*want, got.Spec); diff != "" {
		t.Error(diff)
	}
}

func TestOverridesAreReadByTheirFieldsTypes(t *testing.T) {
	loose, err := overriddenPod(*kubetest.FromYAML[map[string]any](t, `
spec:
  hostPID: " Yes"
  nodeSelector: {ssd: "yes"}
  containers: {command: date, image: "docker://a", imagePullPolicy: always}
  activeDeadlineSeconds: 5m
  priority: "010"
  volumes: [{hostPath: {path: /a}}, {nfs: {readOnly: "on"}}, {secret: {defaultMode: "0400"}}]`), readMode)
	if err != nil {
		t.Fatal(err)
	}
	exact, err := overriddenPod(*kubetest.FromYAML[map[string]any](t, `
spec:
  hostPID: true
  nodeSelector: {ssd: "yes"}
  containers: [{command: [date], image: a, imagePullPolicy: Always}]
  activeDeadlineSeconds: 300
  priority: 10
  volumes: [{hostPath: {path: /a}}, {nfs: {readOnly: true}}, {secret: {defaultMode: 256}}]`), readMode)
	if diff := cmp.Diff(exact, loose); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestBadOverridesAreRefused(t *testing.T) {
	for override, want := range map[string]string{
		"spec: {nodeSelecter: {a: b}}":                             `unknown field "spec.nodeSelecter"`,
		"spec: {nodename: a}":                                      `unknown field "spec.nodename"`,
		"spec: {typo: null}":                                       `unknown field "spec.typo"`,
		"spec: {containers: [{imag: a}]}":                          `unknown field "spec.containers[0].imag"`,
		"nodeName: a":                                              "go under spec",
		"spec: {hostNetwork: [1]}":                                 "spec.hostNetwork",
		"spec: {activeDeadlineSeconds: 1500ms}":                    "spec.activeDeadlineSeconds",
		"kind: Job":                                                "want a v1 Pod",
		"status: {phase: Running}":                                 "cannot have a status",
		"spec: {containers: []}":                                   "spec.containers is empty",
		"spec: {restartPolicy: Always}":                            "must be Never",
		"spec: {containers: [{restartPolicy: Always}]}":            "may not be restarted",
		"spec: {containers: [{volumeMounts: [{mountPath: /t/}]}]}": "two volumes at /t",
	} {
		_, err := Shape{Override: *kubetest.FromYAML[map[string]any](t, override), Tools: []Tool{{Name: "a"}}, ToolsMount: "/t"}.Manifest()
		kubetest.WantError(t, err, want)
	}
}

func FuzzManifest(f *testing.F) {
	f.Add(`{"metadata": {"name": "A b"}, "spec": {"containers": [null], "initContainers": [{"name": "tool-a"}]}}`, "é/ a")
	f.Fuzz(func(t *testing.T, text, label string) {
		shape := Shape{Image: "job", Tools: []Tool{{Name: label, Source: "/a"}}, ToolsMount: "/t"}
		if json.Unmarshal([]byte(text), &shape.Override) != nil {
			return
		}
		pod, err := shape.Manifest()
		if err != nil {
			return
		}
		run := Run{ID: "0123456789abcdef"}
		if err := run.Stamp(pod, label, "job-1", nil); err != nil {
			t.Fatal(err)
		}
		problems := append(validation.IsDNS1123Label(pod.Name), validation.IsDNS1123Label(pod.Spec.InitContainers[0].Name)...)
		if len(problems) > 0 || pod.Spec.Containers[0].Image != "job" || pod.Spec.RestartPolicy != corev1.RestartPolicyNever {
			t.Errorf("got %v: %v", pod, problems)
		}
	})
}

func FuzzLiteral(f *testing.F) {
	for _, seed := range []string{"$", "$$", "$$$(A)", "$(A$$", "a$b$"} {
		f.Add(seed)
	}
	kubeletsOperators := regexp.MustCompile(`\$\$|\$\(`)
	f.Fuzz(func(t *testing.T, text string) {
		expanded := kubeletsOperators.ReplaceAllStringFunc(literal(text), func(operator string) string {
			return map[string]string{"$$": "$", "$(": "<expanded>"}[operator]
		})
		if expanded != text {
			t.Errorf("%q would reach the container as %q", text, expanded)
		}
	})
}
