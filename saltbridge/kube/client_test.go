package kube

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func writeKubeconfig(t *testing.T, server string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	text := "\ufeff" + strings.ReplaceAll(`current-context: first
clusters: [{name: a, cluster: {server: "`+server+`"}}, {name: b, cluster: {server: "https://192.0.2.2"}}]
contexts: [{name: first, context: {cluster: a}}, {name: second, context: {cluster: b, namespace: apps}}, {name: void, context: {}}]
`, "\n", "\r\n")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// scripted connects to a stand-in for the API server, for answers that a real
// one cannot be made to give on cue.
func scripted(t *testing.T, handler http.HandlerFunc) *Client {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	client, err := Connect(Target{Kubeconfig: writeKubeconfig(t, server.URL)})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

func TestConnectChoosesTheContext(t *testing.T) {
	path := writeKubeconfig(t, "https://192.0.2.1")
	for name, want := range map[string]string{"": "https://192.0.2.1 default", "second": "https://192.0.2.2 apps"} {
		client, err := Connect(Target{Kubeconfig: path, Context: name})
		if err != nil {
			t.Fatal(err)
		}
		if got := client.Config.Host + " " + client.Namespace; got != want {
			t.Errorf("context %q gave %s, want %s", name, got, want)
		}
	}
	_, err := Connect(Target{Kubeconfig: path, Context: "third"})
	wantError(t, err, `no context "third"`)
	_, err = Connect(Target{Kubeconfig: path, Context: "void"})
	wantError(t, err, "names no server")
}

func TestAKubeconfigsContentIsNotQuotedAsItsPath(t *testing.T) {
	_, err := Connect(Target{Kubeconfig: "users:\n- user: {token: hunter2}"})
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got the error %v", err)
	}
}

func TestFindKubeconfig(t *testing.T) {
	first, second, absent := writeKubeconfig(t, ""), writeKubeconfig(t, ""), filepath.Join(t.TempDir(), "absent")
	for _, c := range []struct {
		named       string
		usual, want []string
		err         error
	}{
		{"", []string{absent, first, second}, []string{first}, nil},
		{second + ":" + absent + ":" + first, nil, []string{second, first}, nil},
		{absent, []string{first}, nil, fs.ErrNotExist},
		{"", []string{absent}, nil, ErrNoKubeconfig},
	} {
		if got, err := findKubeconfig(c.named, c.usual); !slices.Equal(got, c.want) || !errors.Is(err, c.err) {
			t.Errorf("%q, %q: got %q, %v; want %q, %v", c.named, c.usual, got, err, c.want, c.err)
		}
	}
}

func TestOnlyAReadyServersRefusalIsFinal(t *testing.T) {
	var asked atomic.Int32
	client := scripted(t, func(w http.ResponseWriter, r *http.Request) {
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
	if _, err := client.Node(t.Context(), "n"); !apierrors.IsForbidden(err) {
		t.Errorf("got %v, want the refusal", err)
	}
}

func TestAnOutageIsNamedWhenTheContextEnds(t *testing.T) {
	client := scripted(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	ctx, cancel := context.WithCancel(t.Context())
	client.OnOutage = func(error) { cancel() }
	_, err := client.Node(ctx, "n")
	wantError(t, err, "cannot read node n: the API server's last answer: the server is currently unable")
}

func TestAwaitListsAfreshWhenTheWatchExpires(t *testing.T) {
	var lists atomic.Int32
	client := scripted(t, func(w http.ResponseWriter, r *http.Request) {
		const event = `{"type": %q, "object": {"apiVersion": "v1", "kind": %q, "metadata": {"name": %q}}}` + "\n"
		if query := r.URL.Query(); query.Get("watch") == "" {
			fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "NodeList", "metadata": {"resourceVersion": "7"}, "items": [{"metadata": {"name": "n%d"}}]}`, lists.Add(1))
		} else if query.Get("resourceVersion") == "7" {
			fmt.Fprintf(w, event+event+event, "ADDED", "Node", "a", "DELETED", "Node", "n1", "ERROR", "Status", "")
		}
	})
	var views []string
	err := Await(t.Context(), client, client.API.CoreV1().Nodes(), byName("any"), func(nodes []*corev1.Node) (bool, error) {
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
