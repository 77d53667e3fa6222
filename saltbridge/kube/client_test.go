package kube

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func writeKubeconfig(t *testing.T, server string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	text := strings.ReplaceAll(`current-context: first
clusters: [{name: a, cluster: {server: "`+server+`"}}, {name: b, cluster: {server: "https://192.0.2.2"}}]
contexts: [{name: first, context: {cluster: a}}, {name: second, context: {cluster: b, namespace: apps}}, {name: void, context: {}}]
`, "\n", "\r\n")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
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
