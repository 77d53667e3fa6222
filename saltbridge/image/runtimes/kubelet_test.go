package runtimes

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"saltbridge/saltbridge/image"
)

// namedCRI is a stand-in that only tells its name.
type namedCRI struct {
	cri.UnimplementedRuntimeServiceServer
	name string
}

func (n namedCRI) Version(context.Context, *cri.VersionRequest) (*cri.VersionResponse, error) {
	return &cri.VersionResponse{RuntimeName: n.name}, nil
}

func TestTheKubeletsRuntimeIsTakenOrNamed(t *testing.T) {
	dir := t.TempDir()
	set := New(Options{DockerHost: "unix://" + dir + "/no-docker", ContainerdAddress: dir + "/none", ContainerdNamespace: kubeletNamespace})
	for name, want := range map[string]string{"cri-o": `the kubelet uses "cri-o"`, "docker": "cannot reach Docker"} {
		listener, err := net.Listen("unix", filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		server := grpc.NewServer()
		cri.RegisterRuntimeServiceServer(server, namedCRI{name: name})
		go server.Serve(listener) //nolint:errcheck // It ends with Stop.
		t.Cleanup(server.Stop)
		_, err = set.ChooseForKubelet(t.Context(), image.ViaAuto, listener.Addr().String())
		if !errors.Is(err, image.ErrUnavailable) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
