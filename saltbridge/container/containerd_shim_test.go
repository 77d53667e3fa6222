package container

import (
	"crypto/rand"
	"os/exec"
	"testing"

	"saltbridge/saltbridge/testkit"
)

func TestAShimThatIgnoresSIGTERMIsEnded(t *testing.T) {
	run := &Run{Name: "saltbridge-" + rand.Text()}
	shim := exec.CommandContext(t.Context(), "sh", "-c", `trap "" TERM; echo; read line`, "-id", run.Name)
	shim.Args[0] = "containerd-shim-runc-v2"
	defer testkit.Must(shim.StdinPipe()).Close()
	ready := testkit.Must(shim.StdoutPipe())
	if err := shim.Start(); err != nil {
		t.Fatal(err)
	}
	testkit.Must(ready.Read(make([]byte, 1)))
	if !isShimOf(shim.Process.Pid, run) {
		t.Fatal("the stand-in is not taken for a shim")
	}
	if err := endForgottenShim(t.Context(), run); err != nil || isShimOf(shim.Process.Pid, run) {
		t.Fatalf("the shim still runs; error: %v", err)
	}
	_ = shim.Wait()
}
