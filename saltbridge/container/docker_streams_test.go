package container

import (
	"io"
	"net"
	"testing"

	"github.com/docker/docker/api/types"
)

func TestAConnectionWithoutADescriptorIsPassedOnBothWays(t *testing.T) {
	client, engine := net.Pipe()
	socket, err := socketOf(types.NewHijackedResponse(client, ""))
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	go func() {
		defer engine.Close()
		_, _ = io.CopyN(engine, engine, int64(len("echo")))
	}()
	if _, err := socket.WriteString("echo"); err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(socket); err != nil || string(got) != "echo" {
		t.Errorf("got %q, %v", got, err)
	}
}
