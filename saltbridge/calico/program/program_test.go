package program

import (
	"strings"
	"testing"
)

func TestOnlyWholeLinesAtTheEndAreKept(t *testing.T) {
	script := "yes a-long-secret | head -n 100000; echo verdict >&2; exit 3"
	output, err := Command{Path: "/bin/sh", Args: []string{"-c", script}}.Run(t.Context())
	if err == nil || err.Error() != "exit status 3" {
		t.Errorf("got the error %v", err)
	}
	if rest := strings.ReplaceAll(output, "a-long-secret\n", ""); len(output) > 2*maxOutput || rest != "[earlier output dropped]\nverdict\n" {
		t.Errorf("got %d bytes, with %.100q", len(output), rest)
	}
}

func TestTheEnvironmentIsNotInherited(t *testing.T) {
	t.Setenv("CALICO_ETCD_ENDPOINTS", "another cluster")
	output, err := Command{Path: "/bin/sh", Args: []string{"-c", "echo $CALICO_ETCD_ENDPOINTS$A"}, Env: []string{"A=b"}}.Run(t.Context())
	if err != nil || output != "b\n" {
		t.Errorf("got %q, %v", output, err)
	}
}
