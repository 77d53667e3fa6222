package staticpod

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// What the kubelet notes on a sandbox.
const (
	sourceAnnotation = "kubernetes.io/config.source"
	seenAnnotation   = "kubernetes.io/config.seen"
)

// answerTime is how long the runtime and the kubelet have for one question.
const answerTime = 10 * time.Second

// ErrNoRuntime says that nothing serves CRI at the kubelet's socket.
var ErrNoRuntime = errors.New("the container runtime does not answer")

// criClient asks the kubelet's runtime.
type criClient struct {
	cri.RuntimeServiceClient
	connection *grpc.ClientConn
	socket     string
}

func dialRuntime(socket string) (*criClient, error) {
	const maxAnswer = 16 << 20 // as the kubelet's
	retry := backoff.DefaultConfig
	retry.MaxDelay = time.Second
	connection, err := grpc.NewClient("unix://"+socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: answerTime}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxAnswer)))
	if err != nil {
		return nil, fmt.Errorf("%w at %s: %w", ErrNoRuntime, socket, err)
	}
	return &criClient{RuntimeServiceClient: cri.NewRuntimeServiceClient(connection), connection: connection, socket: socket}, nil
}

func (c *criClient) explain(err error) error {
	if status.Code(err) == codes.Unimplemented {
		return fmt.Errorf("%w at %s: it does not serve CRI; turn that on", ErrNoRuntime, c.socket)
	}
	return fmt.Errorf("%w at %s (%s); see that it runs", ErrNoRuntime, c.socket, status.Code(err))
}

// sandbox is one incarnation of a static pod.
type sandbox struct {
	*cri.PodSandbox
	// containers has the newest first.
	containers []*cri.Container
}

// sandboxes lists those of all static pods that match, the newest first.
func (c *criClient) sandboxes(ctx context.Context, matches func(all []*cri.PodSandbox, one *cri.PodSandbox) bool) ([]sandbox, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	listed, err := c.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return nil, c.explain(err)
	}
	static := slices.DeleteFunc(listed.Items, func(s *cri.PodSandbox) bool { return s.Annotations[sourceAnnotation] != "file" })
	var found []sandbox
	for _, one := range static {
		if !matches(static, one) {
			continue
		}
		inside, err := c.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: one.Id}})
		if err != nil {
			return nil, c.explain(err)
		}
		slices.SortFunc(inside.Containers, func(a, b *cri.Container) int { return cmp.Compare(b.CreatedAt, a.CreatedAt) })
		found = append(found, sandbox{PodSandbox: one, containers: inside.Containers})
	}
	slices.SortFunc(found, func(a, b sandbox) int { return cmp.Compare(b.CreatedAt, a.CreatedAt) })
	return found, nil
}

// isPod reports whether a sandbox is the pod's. The kubelet names it POD-NODE.
// A cloud may give the node a name that the host does not know; then the
// sandbox belongs to the manifest with the longest name that fits.
func isPod(name podName, node string, others []podName, all []*cri.PodSandbox, one *cri.PodSandbox) bool {
	fits := func(name podName) bool {
		return one.Metadata.GetNamespace() == name.Namespace && strings.HasPrefix(one.Metadata.GetName(), name.Name+"-")
	}
	if slices.ContainsFunc(all, func(s *cri.PodSandbox) bool { return strings.HasSuffix(s.Metadata.GetName(), "-"+node) }) {
		return fits(name) && one.Metadata.GetName() == name.Name+"-"+node
	}
	return fits(name) && !slices.ContainsFunc(others, func(other podName) bool { return len(other.Name) > len(name.Name) && fits(other) })
}

func (s sandbox) isUp() bool { return s.State == cri.PodSandboxState_SANDBOX_READY }

// latest returns the newest container of that name, or nil.
func (s sandbox) latest(name string) *cri.Container {
	for _, container := range s.containers {
		if container.Metadata.GetName() == name {
			return container
		}
	}
	return nil
}

func isRunning(container *cri.Container) bool {
	return container.GetState() == cri.ContainerState_CONTAINER_RUNNING
}

func containersOf(sandboxes []sandbox) (containers []*cri.Container) {
	for _, s := range sandboxes {
		containers = append(containers, s.containers...)
	}
	return containers
}

func runningIn(sandboxes []sandbox) []*cri.Container {
	return slices.DeleteFunc(containersOf(sandboxes), func(c *cri.Container) bool { return !isRunning(c) })
}

func idsOf(containers []*cri.Container) []string {
	ids := make([]string, len(containers))
	for i, container := range containers {
		ids[i] = container.Id
	}
	slices.Sort(ids)
	return ids
}

// process is what a container was started with.
type process struct {
	Args []string `json:"args"`
	Env  []string `json:"env"`
}

// inspect returns a container's status, and its process if the runtime tells
// it, as containerd and CRI-O do.
func (c *criClient) inspect(ctx context.Context, id string) (*cri.ContainerStatus, *process, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	answer, err := c.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: id, Verbose: true})
	if err != nil {
		return nil, nil, c.explain(err)
	}
	var info struct {
		RuntimeSpec struct {
			Process *process `json:"process"`
		} `json:"runtimeSpec"`
	}
	_ = json.Unmarshal([]byte(answer.Info["info"]), &info) // CRI leaves its shape open.
	return answer.Status, info.RuntimeSpec.Process, nil
}

// address returns a sandbox's own IP address.
func (c *criClient) address(ctx context.Context, id string) (string, error) {
	answer, err := c.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: id})
	if err != nil {
		return "", c.explain(err)
	}
	if ip := answer.Status.GetNetwork().GetIp(); ip != "" {
		return ip, nil
	}
	return "", errors.New("the pod has no address")
}

// discard stops containers and removes them. The kubelet starts them anew, and
// would delay that, as for a crash, while it can see one that has ended.
func (c *criClient) discard(ctx context.Context, ids []string, grace time.Duration) error {
	var stopping errgroup.Group
	for _, id := range ids {
		stopping.Go(func() error {
			_, err := c.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: id, Timeout: int64(grace.Seconds())})
			if err != nil && status.Code(err) != codes.NotFound {
				return fmt.Errorf("cannot stop the container %.12s (%s); see the runtime's log", id, status.Code(err))
			}
			// The kubelet may be removing it too. At worst the start is delayed.
			_, _ = c.RemoveContainer(ctx, &cri.RemoveContainerRequest{ContainerId: id})
			return nil
		})
	}
	return stopping.Wait()
}
