package runtimes

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"saltbridge/saltbridge/image"
)

// quickReconnect finds a restarted containerd at once. gRPC's own pauses grow
// to seconds, and its ResetConnectBackoff reads a map without its lock.
var quickReconnect = grpc.ConnectParams{
	Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 2, MaxDelay: 250 * time.Millisecond},
	MinConnectTimeout: answerTimeout,
}

// Containerd is containerd, in one namespace.
type Containerd struct {
	options Options
	// snapshotter is set where Docker, and not CRI, chooses it.
	snapshotter string

	mu     sync.Mutex
	client *containerd.Client
	swept  sync.Once
}

// Name implements Runtime.
func (c *Containerd) Name() image.Via { return image.ViaContainerd }

// Namespace is the default of every call through the client.
func (c *Containerd) Namespace() string { return c.options.ContainerdNamespace }

// Connect returns the shared client once containerd has answered. The caller
// does not close it.
func (c *Containerd) Connect(ctx context.Context) (*containerd.Client, error) {
	socket := strings.TrimPrefix(c.options.ContainerdAddress, "unix://")
	client, err := c.connect(ctx, socket)
	if err != nil {
		return nil, unreachable(ctx, "containerd", socket, err)
	}
	return client, nil
}

func (c *Containerd) connect(ctx context.Context, socket string) (*containerd.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	// The client would wait for a missing socket to appear.
	probe, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	probe.Close()
	client, err := c.sharedClient(socket)
	if err != nil {
		return nil, err
	}
	_, err = client.VersionService().Version(ctx, nil, grpc.WaitForReady(true))
	return client, err
}

func (c *Containerd) sharedClient(socket string) (_ *containerd.Client, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client == nil {
		c.client, err = containerd.New(socket, containerd.WithDefaultNamespace(c.Namespace()),
			containerd.WithExtraDialOpts([]grpc.DialOption{grpc.WithConnectParams(quickReconnect)}))
	}
	return c.client, err
}

func connection(client *containerd.Client) *grpc.ClientConn { return client.Conn().(*grpc.ClientConn) }

// Resolve implements image.Source. A digest is found under any name.
func (c *Containerd) Resolve(ctx context.Context, query image.Query) (image.Identity, error) {
	if query.Reference.Digest != "" {
		return c.find(ctx, query, fmt.Sprintf("target.digest==%q", query.Reference.Digest))
	}
	return c.held(ctx, query)
}

func (c *Containerd) held(ctx context.Context, query image.Query) (image.Identity, error) {
	return c.find(ctx, query, fmt.Sprintf("name==%q", query.Reference))
}

// locate also tries the ID, under which CRI keeps every image.
func (c *Containerd) locate(ctx context.Context, query image.Query, wanted image.Identity) (image.Identity, error) {
	return c.find(ctx, query, fmt.Sprintf("target.digest==%q", wanted.Digest), fmt.Sprintf("name==%q", wanted.ID))
}

func (c *Containerd) addName(ctx context.Context, query image.Query, wanted image.Identity) error {
	client, err := c.Connect(ctx)
	if err != nil {
		return err
	}
	// Its own digest comes first, since a name with a digest must lead to just that.
	for _, filter := range []string{fmt.Sprintf("target.digest==%q", wanted.Digest), fmt.Sprintf("name==%q", wanted.ID)} {
		records, err := client.ImageService().List(ctx, filter)
		if err != nil {
			return unreachable(ctx, "containerd", c.options.ContainerdAddress, err)
		}
		if len(records) > 0 {
			return setName(ctx, client, query.Reference.String(), records[0].Target)
		}
	}
	return image.Errorf(image.ErrNotFound, "containerd does not hold the image %s", wanted.ID)
}

// find returns the first image that passes one of the filters, if its files are there in either form.
func (c *Containerd) find(ctx context.Context, query image.Query, filters ...string) (image.Identity, error) {
	client, err := c.Connect(ctx)
	if err != nil {
		return image.Identity{}, err
	}
	records, err := client.ImageService().List(ctx, filters...)
	if err != nil {
		return image.Identity{}, unreachable(ctx, "containerd", c.options.ContainerdAddress, err)
	}
	if len(records) == 0 {
		return image.Identity{}, image.Errorf(image.ErrNotFound, "containerd does not hold %s in the namespace %s",
			query.Reference, c.Namespace())
	}
	identity, err := image.Identify(ctx, records[0].Target, query.Platform,
		func(ctx context.Context, descriptor ocispec.Descriptor, _ bool) ([]byte, error) {
			data, err := content.ReadBlob(ctx, client.ContentStore(), descriptor)
			if errdefs.IsNotFound(err) {
				return nil, image.Errorf(image.ErrNotFound, "its content for %s was never pulled", image.FormatPlatform(query.Platform))
			}
			return data, err
		})
	if err == nil && !hasLayers(ctx, client, identity) {
		var unpacked bool
		if unpacked, err = c.unpacked(ctx, client, identity); err == nil && !unpacked {
			err = image.Errorf(image.ErrNotFound, "its layers are gone, and it is not unpacked")
		}
	}
	if err != nil {
		return image.Identity{}, fmt.Errorf("cannot use containerd's %s: %w", query.Reference, err)
	}
	return identity, nil
}

func hasLayers(ctx context.Context, client *containerd.Client, identity image.Identity) bool {
	return !slices.ContainsFunc(identity.Layers, func(layer image.Layer) bool {
		_, err := client.ContentStore().Info(ctx, layer.Digest)
		return err != nil
	})
}
