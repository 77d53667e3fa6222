package pod

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/rest"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/kubetest"
	"saltbridge/saltbridge/kube/typed"
)

func TestWhichRefusalsOfAdmissionMayPass(t *testing.T) {
	pods := corev1.Resource("pods")
	forbidden := func(words string) error { return apierrors.NewForbidden(pods, "p", errors.New(words)) }
	for err, want := range map[error]bool{
		forbidden("exceeded quota: q, requested: pods=1, used: pods=2, limited: pods=2"):                                true,
		forbidden("exceeded quota: q, requested: pods=1, used: pods=0, limited: pods=0"):                                true,
		forbidden("exceeded quota: q, requested: cpu=500m, used: cpu=1, limited: cpu=1"):                                true,
		forbidden("exceeded quota: q, requested: cpu=1,memory=2Gi, used: cpu=1,memory=0, limited: cpu=1,memory=1500Mi"): false,
		forbidden("status unknown for quota: q, resources: pods"):                                                       true,
		forbidden("failed quota: q: must specify limits.cpu for: main"):                                                 false,
		forbidden("insufficient quota to match these scopes: [{PriorityClass In [high]}]"):                              false,
		forbidden(`error looking up service account a/default: serviceaccount "default" not found`):                     true,
		forbidden("no PriorityClass with name high was found"):                                                          true,
		forbidden(`pod rejected: RuntimeClass "gvisor" not found`):                                                      true,
		forbidden("not yet ready to handle request"):                                                                    true,
		forbidden("unable to create new content in namespace a because it is being terminated"):                         false,
		forbidden(`violates PodSecurity "restricted:latest": runAsNonRoot != true`):                                     false,
		forbidden("maximum cpu usage per Container is 1, but limit is 2"):                                               false,
		forbidden(`User "u" cannot create resource "pods" in API group "" in the namespace "a"`):                        false,
		apierrors.NewBadRequest(`admission webhook "w" denied the request: no`):                                         false,
		apierrors.NewInternalError(errors.New(`failed calling webhook "w": connection refused`)):                        true,
		apierrors.NewConflict(corev1.Resource("resourcequotas"), "q", errors.New("the object has been modified")):       true,
		apierrors.NewAlreadyExists(pods, "p"):                                                                           false,
		apierrors.NewNotFound(corev1.Resource("namespaces"), "a"):                                                       false,
	} {
		if got := RefusalMayPass(withoutValues(err, &corev1.Pod{})); got != want {
			t.Errorf("%v: got %v", err, got)
		}
	}
}

func TestTheServersRefusalShowsNoValue(t *testing.T) {
	const planted = `planted": \ value`
	manifest := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Env: []corev1.EnvVar{{Value: planted}}}}}}
	invalid := func(problem *field.Error) error {
		return apierrors.NewInvalid(schema.GroupKind{Kind: "Pod"}, "p", field.ErrorList{problem})
	}
	at := field.NewPath("spec", "a")
	for err, want := range map[error]string{
		invalid(field.Invalid(at, planted, "must be short")):                        "spec.a: Invalid value: must be short",
		invalid(field.Invalid(at, manifest.Spec, "must be short")):                  "spec.a: Invalid value: must be short",
		invalid(field.NotSupported(at, planted, []string{"b"})):                     `spec.a: Unsupported value: supported values: "b"`,
		invalid(field.Duplicate(at, planted)):                                       "spec.a: Duplicate value",
		invalid(field.Required(at, "name a volume")):                                "spec.a: Required value: name a volume",
		apierrors.NewBadRequest(`admission webhook denied the request: ` + planted): "denied the request: (hidden)",
	} {
		got := withoutValues(err, manifest)
		if kubetest.WantError(t, got, want); strings.Contains(got.Error(), "planted") {
			t.Errorf("%v shows the value", got)
		}
	}
}

func TestWhichWaitingContainersAreHopeless(t *testing.T) {
	const pull = `failed to pull and unpack image "r.test/denied:1": failed to resolve reference "r.test/denied:1": `
	for waiting, want := range map[[2]string]bool{
		{"ErrImagePull", "pull QPS exceeded"}:                                                               false,
		{"ErrImagePull", pull + "unexpected status code 429 Too Many Requests"}:                             false,
		{"ErrImagePull", pull + "403 Forbidden - Server message: toomanyrequests"}:                          false,
		{"ErrImagePull", pull + "failed to authorize: failed to fetch token: 503 Service Unavailable"}:      false,
		{"ErrImagePull", pull + "dial tcp: lookup r.test: server misbehaving"}:                              false,
		{"ErrImagePull", pull + "unexpected EOF"}:                                                           false,
		{"ErrImagePull", "write /var/lib/containerd/data: no space left on device"}:                         false,
		{"ErrImagePull", "failed to extract layer: content digest sha256:ab: not found"}:                    false,
		{"ErrImagePull", pull + "r.test/denied:1: not found"}:                                               true,
		{"ErrImagePull", "reading manifest 1 in r.test/a: manifest unknown"}:                                true,
		{"ErrImagePull", pull + "unexpected status code 401 Unauthorized"}:                                  true,
		{"ErrImagePull", pull + "pull access denied, repository does not exist"}:                            true,
		{"ErrImagePull", pull + "x509: certificate signed by unknown authority"}:                            true,
		{"ErrImagePull", "no match for platform in manifest"}:                                               true,
		{"ImagePullBackOff", `Back-off pulling image "r.test/a:1"`}:                                         false,
		{"ImagePullBackOff", `Back-off pulling image "r.test/a:1": ErrImagePull: r.test/a:1: not found`}:    true,
		{"RegistryUnavailable", ""}:                                                                         false,
		{"ImageInspectError", "context deadline exceeded"}:                                                  false,
		{"ErrImageNeverPull", ""}:                                                                           true,
		{"InvalidImageName", ""}:                                                                            true,
		{"SignatureValidationFailed", ""}:                                                                   true,
		{"CreateContainerConfigError", `secret "db" not found`}:                                             false,
		{"CreateContainerConfigError", "failed to sync secret cache: timed out waiting for the condition"}:  false,
		{"CreateContainerConfigError", "container has runAsNonRoot and image will run as root"}:             true,
		{"CreateContainerConfigError", "container's runAsUser breaks non-root policy"}:                      true,
		{"CreateContainerError", `failed to reserve container name "main": name is reserved for "another"`}: false,
		{"CreateContainerError", "failed to generate spec: no command specified"}:                           true,
	} {
		status := corev1.ContainerStatus{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: waiting[0], Message: waiting[1]}}}
		if err := hopeless(&corev1.Pod{}, status); (err != nil) != want {
			t.Errorf("%s: got %v", waiting, err)
		}
	}
}

func TestWhichRejectionsMayPass(t *testing.T) {
	for rejected, want := range map[rejection][2]bool{
		{reason: "OutOfcpu", message: "requested: 500, used: 1800, capacity: 2000"}:     {true, true},
		{reason: "OutOfcpu", message: "requested: 9000, used: 0, capacity: 2000"}:       {true, false},
		{reason: "OutOfexample.com/gpu", message: "requested: 1, used: 0, capacity: 0"}: {true, true},
		{reason: "Evicted"}:           {true, true},
		{reason: "NodePorts"}:         {true, true},
		{reason: "NodeAffinity"}:      {true, false},
		{reason: "SysctlForbidden"}:   {false, false},
		{reason: "PodOSNotSupported"}: {false, false},
	} {
		if got := [2]bool{rejected.mayPass(false), rejected.mayPass(true)}; got != want {
			t.Errorf("%v: got %v when scheduled and when pinned", rejected.Error(), got)
		}
	}
}

func TestADenialCountsOnlyIfThePullHadItsSecrets(t *testing.T) {
	event := func(words string, first, last int) string {
		return fmt.Sprintf("{%s, firstTimestamp: '2030-01-01T00:00:%02dZ', lastTimestamp: '2030-01-01T00:00:%02dZ'}", words, first, last)
	}
	const lacked, failed = "reason: FailedToRetrieveImagePullSecret", "message: Failed to pull image"
	for events, want := range map[string]bool{
		event(failed, 9, 9):                               false,
		event(lacked, 0, 0):                               true,
		event(lacked, 0, 0) + "," + event(failed, 9, 9):   true,
		event(lacked, 0, 0) + "," + event(failed, 9, 22):  false,
		event(lacked, 0, 21) + "," + event(failed, 9, 22): true,
	} {
		if got := pulledWithoutSecret(*kubetest.FromYAML[[]*corev1.Event](t, "["+events+"]")); got != want {
			t.Errorf("%s: got %v", events, got)
		}
	}
}

// scriptedRunner talks to a stand-in for the API server.
func scriptedRunner(t *testing.T, handler http.HandlerFunc) *Runner {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	config := &rest.Config{Host: server.URL}
	api, err := typed.New(config)
	if err != nil {
		t.Fatal(err)
	}
	return &Runner{
		Client: &kube.Client{API: api, Config: config},
		Run:    &Run{Namespace: "apps", Name: "job", Unstarted: true},
		Save:   func(context.Context) error { return nil },
	}
}

func TestNoPodIsSentOnAServerWithoutDryRuns(t *testing.T) {
	runner := scriptedRunner(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			t.Errorf("got %s %s", r.Method, r.URL)
		}
		fmt.Fprint(w, `{"gitVersion": "v1.10.4"}`)
	})
	kubetest.WantError(t, runner.DryRun(t.Context(), kubetest.FromYAML[corev1.Pod](t, "metadata: {namespace: apps}")), "has no dry runs")
}

func TestAPodWhoseAnswerWasLostDoesNotWaitForItsOwnQuota(t *testing.T) {
	var posts atomic.Int32
	runner := scriptedRunner(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodGet:
			fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Pod"}`)
		case posts.Add(1) == 1:
			w.WriteHeader(http.StatusGatewayTimeout)
		default:
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 403, "message": "exceeded quota: q"}`)
		}
	})
	err := runner.create(t.Context(), kubetest.FromYAML[corev1.Pod](t, "metadata: {namespace: apps}"))
	if err != nil || runner.Run.Unstarted || posts.Load() != 2 {
		t.Errorf("got %v and %+v after %d requests", err, *runner.Run, posts.Load())
	}
}
