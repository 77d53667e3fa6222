package kube_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/kubetest"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestOnlyAReadyServersRefusalIsFinal(t *testing.T) {
	var asked atomic.Int32
	client := kubetest.Scripted(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/readyz" && asked.Load() < 2:
			w.WriteHeader(http.StatusInternalServerError)
		case r.URL.Path == "/readyz":
		case r.URL.Path != "/version" || asked.Add(1) <= 2:
			w.WriteHeader(http.StatusForbidden)
		default:
			fmt.Fprint(w, `{"gitVersion": "v1.11.3-4"}`)
		}
	})
	if version, err := client.ServerVersion(t.Context()); version != "v1.11.3-4" {
		t.Errorf("got %q, %v from a server that was starting", version, err)
	}
	listNodes := func() error { return client.API.REST().Get().Resource("nodes").Do(t.Context()).Error() }
	if err := client.Retry(t.Context(), listNodes); !apierrors.IsForbidden(err) {
		t.Errorf("got %v, want the refusal", err)
	}
}

func TestAnOutageIsNamedWhenTheContextEnds(t *testing.T) {
	client := kubetest.Scripted(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	ctx, cancel := context.WithCancel(t.Context())
	client.OnOutage = func(error) { cancel() }
	_, err := client.ServerVersion(ctx)
	kubetest.WantError(t, err, "cannot read the API server's version: the API server's last answer: the server is currently unable")
}

func TestAwaitListsAfreshWhenTheWatchExpires(t *testing.T) {
	var lists atomic.Int32
	client := kubetest.Scripted(t, func(w http.ResponseWriter, r *http.Request) {
		const event = `{"type": %q, "object": {"apiVersion": "v1", "kind": %q, "metadata": {"name": %q}}}` + "\n"
		if query := r.URL.Query(); query.Get("watch") == "" {
			fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "NodeList", "metadata": {"resourceVersion": "7"}, "items": [{"metadata": {"name": "n%d"}}]}`, lists.Add(1))
		} else if query.Get("resourceVersion") == "7" {
			fmt.Fprintf(w, event+event+event, "ADDED", "Node", "a", "DELETED", "Node", "n1", "ERROR", "Status", "")
		}
	})
	var views []string
	err := kube.Await(t.Context(), client, client.API.Nodes(), kube.ByName("any"), func(nodes []*corev1.Node) (bool, error) {
		var view string
		for _, node := range nodes {
			view += node.Name
		}
		views = append(views, view)
		return lists.Load() == 2, nil
	})
	if want := []string{"n1", "an1", "a", "n2"}; err != nil || !slices.Equal(views, want) {
		t.Errorf("got %q, %v; want %q", views, err, want)
	}
}
