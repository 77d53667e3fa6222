// Package kubetest helps to test the packages that use a kube.Client.
package kubetest

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"saltbridge/saltbridge/kube"
)

// Scripted connects to a stand-in for the API server, for answers that a real
// one cannot be made to give on cue.
func Scripted(t *testing.T, handler http.HandlerFunc) *kube.Client {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	text := `current-context: test
clusters: [{name: test, cluster: {server: "` + server.URL + `"}}]
contexts: [{name: test, context: {cluster: test}}]
`
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	client, err := kube.Connect(kube.Target{Kubeconfig: path})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

// FromYAML reads an object, and refuses fields that it does not have.
func FromYAML[T any](t *testing.T, text string) *T {
	t.Helper()
	var object T
	if err := yaml.UnmarshalStrict([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return &object
}

// WantError fails the test unless err contains text.
func WantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}
