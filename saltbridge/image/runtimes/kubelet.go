package runtimes

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/containerd/containerd/v2/defaults"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"saltbridge/saltbridge/image"
)

// FollowsKubelet reports whether the kubelet has a say in what the name of a
// runtime means. It has none over Docker, or a containerd that is configured.
func (s *Set) FollowsKubelet(name image.Via) bool {
	if s.Containerd.Namespace() != kubeletNamespace {
		return false
	}
	return name == image.ViaAuto || name == image.ViaContainerd && s.Containerd.listensAt(defaults.DefaultAddress)
}

// ChooseForKubelet is Choose on a host whose kubelet uses that CRI socket, if any.
func (s *Set) ChooseForKubelet(ctx context.Context, name image.Via, socket string) (Runtime, error) {
	if socket == "" {
		return s.Choose(ctx, name)
	}
	runtime, err := s.behind(ctx, socket)
	if err == nil && name != image.ViaAuto && runtime.Name() != name {
		return nil, image.Errorf(image.ErrInvalid, "runtime is %s, but the kubelet uses %s at %s and would not find the image; leave runtime out", name, runtime.Name(), socket)
	}
	return runtime, err
}

// behind returns the runtime that serves a CRI socket, once it has answered.
func (s *Set) behind(ctx context.Context, socket string) (Runtime, error) {
	if s.Containerd.listensAt(socket) {
		return s.Choose(ctx, image.ViaContainerd)
	}
	name, err := criRuntimeName(ctx, socket)
	if err != nil {
		return nil, fmt.Errorf("%w; start it, or set runtime: docker if the image is for Docker",
			unreachable(ctx, "the kubelet's runtime", socket, err))
	}
	switch name {
	case "docker":
		return s.Choose(ctx, image.ViaDocker)
	case "containerd":
		options := s.options
		options.ContainerdAddress = socket
		kept, _ := s.others.LoadOrStore(socket, &Containerd{options: options})
		containerd := kept.(*Containerd)
		_, err := containerd.Connect(ctx)
		return containerd, err
	}
	return nil, image.Errorf(image.ErrUnavailable,
		"the kubelet uses %.40q at %s, and saltbridge puts images only into Docker and containerd; "+
			"pull it with crictl, or set runtime: docker if the image is for Docker", name, socket)
}

func (c *Containerd) listensAt(socket string) bool {
	own := strings.TrimPrefix(c.options.ContainerdAddress, "unix://")
	// /var/run is a link to /run.
	ownInfo, ownErr := os.Stat(own)
	info, err := os.Stat(socket)
	return own == socket || ownErr == nil && err == nil && os.SameFile(ownInfo, info)
}

// criRuntimeName asks a CRI socket what serves it.
func criRuntimeName(ctx context.Context, socket string) (string, error) {
	if _, err := os.Stat(socket); err != nil {
		return "", err
	}
	connection, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(quickReconnect))
	if err != nil {
		return "", err
	}
	defer connection.Close()
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	var version *cri.VersionResponse
	// CRI refuses every call for a moment after its runtime has started.
	_ = criPace.Until(ctx, func() (bool, error) {
		version, err = cri.NewRuntimeServiceClient(connection).Version(ctx, &cri.VersionRequest{})
		return err == nil, nil
	})
	return version.GetRuntimeName(), err
}
