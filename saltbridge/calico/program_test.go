package calico

import "testing"

func TestTheEnvironmentIsNotInherited(t *testing.T) {
	t.Setenv("CALICO_ETCD_ENDPOINTS", "another cluster")
	if output, err := Program("/bin/sh", "-c", "echo [$CALICO_ETCD_ENDPOINTS]").Log(t.Context()); err != nil || output != "[]\n" {
		t.Errorf("got %q, %v", output, err)
	}
}
