package node

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"saltbridge/saltbridge/kube/kubetest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestACordonThatArrivesFirstKeepsItsOwner(t *testing.T) {
	patches := make(chan string, 10)
	client := kubetest.Scripted(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPatch {
			body, _ := io.ReadAll(r.Body)
			patches <- string(body)
			w.WriteHeader(http.StatusConflict)
			return
		}
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Node", "spec": {"unschedulable": true}}`)
	})
	node, err := Cordon(t.Context(), client, Node{Name: "n", resourceVersion: "7", tracked: true}, "upgrade")
	if err != nil || !node.Cordoned || node.CordonOwner != "" || len(patches) != 1 {
		t.Fatalf("got %+v, %v after %d patches", node, err, len(patches))
	}
	want := `{"metadata":{"annotations":{"saltbridge/cordon-owner":"upgrade"},"resourceVersion":"7"},"spec":{"unschedulable":true}}`
	if got := <-patches; got != want {
		t.Errorf("got the patch %s, want %s", got, want)
	}
}

func TestWithoutManagedFieldsTheAnnotationNamesTheOwner(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{cordonOwnerAnnotation: "upgrade"}}}
	for cordoned, want := range map[bool]string{true: "upgrade", false: ""} {
		node.Spec.Unschedulable = cordoned
		if got := summarize(node).CordonOwner; got != want {
			t.Errorf("cordoned %v: got the owner %q, want %q", cordoned, got, want)
		}
	}
}

func TestEvictionsNameTheUIDAndSuitTheServer(t *testing.T) {
	for server, api := range map[string]string{"v1.11.3-4": "policy/v1beta1", "v1.21.14": "policy/v1beta1", "v1.22.0-eks.1": "policy/v1"} {
		bodies := make(chan string, 1)
		client := kubetest.Scripted(t, func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); r.URL.Path == "/api/v1/namespaces/apps/pods/web-0/eviction" {
				bodies <- string(body)
			}
			fmt.Fprintf(w, `{"gitVersion": %q}`, server)
		})
		evictor, err := newEvictor(t.Context(), client, DrainOptions{})
		if err == nil {
			err = evictor.evict(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "apps", Name: "web-0", UID: "u1"}}, nil)
		}
		if err != nil {
			t.Fatal(err)
		}
		if body := <-bodies; !strings.Contains(body, `"apiVersion":"`+api+`"`) || !strings.Contains(body, `"deleteOptions":{"preconditions":{"uid":"u1"}}`) {
			t.Errorf("server %s got %s", server, body)
		}
	}
}
