package runtimes

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/plugins"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
	"saltbridge/saltbridge/wait"
)

// kubeletNamespace is the only one that CRI serves.
const kubeletNamespace = "k8s.io"

var criPace = wait.Pace{First: 5 * time.Millisecond, Longest: time.Second}

func (c *Containerd) runsPods(ctx context.Context) bool {
	client, err := c.Connect(ctx)
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	sandboxes, err := client.ContainerService().List(ctx, `labels."io.cri-containerd.kind"==sandbox`)
	return err == nil && len(sandboxes) > 0
}

// criSnapshotter returns the snapshotter of the kubelet's images, or nothing
// when CRI is off or serves another namespace.
func (c *Containerd) criSnapshotter(ctx context.Context, client *containerd.Client) (string, error) {
	if c.Namespace() != kubeletNamespace {
		return "", nil
	}
	var info *cri.ImageFsInfoResponse
	// CRI refuses every call for a moment after containerd has started.
	starting, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	isServed := func(err error) bool { return status.Code(err) != codes.Unimplemented }
	err := criPace.Retry(starting, isServed, func() (err error) {
		info, err = cri.NewImageServiceClient(connection(client)).ImageFsInfo(ctx, &cri.ImageFsInfoRequest{})
		return err
	})
	if !isServed(err) {
		return "", nil
	}
	if err != nil {
		return "", unreachable(ctx, "containerd's CRI", c.options.ContainerdAddress, err)
	}
	for _, filesystem := range info.GetImageFilesystems() {
		if name, ok := strings.CutPrefix(path.Base(filesystem.GetFsId().GetMountpoint()), plugins.SnapshotPlugin.String()+"."); ok {
			return name, nil
		}
	}
	return defaults.DefaultSnapshotter, nil
}

// Snapshotter names the snapshotter that images are unpacked for: the
// kubelet's, or else containerd's default.
func (c *Containerd) Snapshotter(ctx context.Context) (string, error) {
	if c.snapshotter != "" {
		return c.snapshotter, nil
	}
	client, err := c.Connect(ctx)
	if err != nil {
		return "", err
	}
	name, err := c.criSnapshotter(ctx, client)
	if name == "" {
		name = defaults.DefaultSnapshotter
	}
	return name, err
}

// kubeletFinds asks CRI as the kubelet does. It is true where CRI has no say.
func (c *Containerd) kubeletFinds(
	ctx context.Context, client *containerd.Client, query image.Query, identity image.Identity,
) (bool, error) {
	if snapshotter, err := c.criSnapshotter(ctx, client); err != nil || snapshotter == "" || !forThisHost(query.Platform) {
		return err == nil, err
	}
	found, err := cri.NewImageServiceClient(connection(client)).ImageStatus(ctx,
		&cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: query.Reference.String()}})
	if err != nil {
		return false, unreachable(ctx, "containerd's CRI", c.options.ContainerdAddress, err)
	}
	return found.GetImage().GetId() == identity.ID.String(), nil
}

// awaitKubeletFinds polls, since CRI learns of an image by an event and offers none itself.
func (c *Containerd) awaitKubeletFinds(
	ctx context.Context, client *containerd.Client, query image.Query, identity image.Identity,
) error {
	err := criPace.Until(ctx, func() (bool, error) { return c.kubeletFinds(ctx, client, query, identity) })
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("CRI does not list it for the kubelet yet: %w", ctx.Err())
	}
	return err
}

func forThisHost(platform image.Platform) bool {
	host, err := image.ParsePlatform("")
	return err == nil && image.FormatPlatform(host) == image.FormatPlatform(platform)
}

// pullItself has containerd fetch the image as it would for the kubelet, with its
// own mirrors, logins and proxy.
func (c *Containerd) pullItself(ctx context.Context, query image.Query) error {
	client, err := c.Connect(ctx)
	if err != nil {
		return err
	}
	switch snapshotter, err := c.criSnapshotter(ctx, client); {
	case err != nil:
		return err
	case snapshotter == "" || !forThisHost(query.Platform):
		return image.Errorf(image.ErrUnavailable, "containerd pulls for itself only through CRI: in the namespace %s, and for this host's platform", kubeletNamespace)
	}
	ref := query.Reference.Canonical()
	stop := reportDownloads(ctx, client, query)
	defer stop()
	triedWithout := false
	pull := func(login keychain.Login, unreadable error) error {
		triedWithout = triedWithout || login.Anonymous()
		request := &cri.PullImageRequest{Image: &cri.ImageSpec{Image: ref.String()}}
		switch {
		case login.IdentityToken != "":
			request.Auth = &cri.AuthConfig{IdentityToken: login.IdentityToken}
		case !login.Anonymous():
			request.Auth = &cri.AuthConfig{Username: login.Username, Password: login.Password, RegistryToken: login.RegistryToken}
		}
		_, err := cri.NewImageServiceClient(connection(client)).PullImage(ctx, request)
		return pullFailure(ctx, c.Name(), err, login, unreadable)
	}
	err = c.options.Registry.WithLogins(ctx, query, pull)
	// containerd uses the logins of its own configuration only when it is given none.
	if errors.Is(err, image.ErrDenied) && !triedWithout && pull(keychain.Login{}, nil) == nil {
		return nil
	}
	return err
}

// reportDownloads reports all downloads in the namespace, since CRI tells
// nothing of its own.
func reportDownloads(ctx context.Context, client *containerd.Client, query image.Query) (stop func()) {
	activity := "pulling " + query.Reference.String()
	query.Progress(image.Progress{Message: activity})
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for wait.Pause(ctx, 250*time.Millisecond) {
			if downloads, err := client.ContentStore().ListStatuses(ctx); err == nil {
				report := image.Progress{Message: activity}
				for _, download := range downloads {
					report.Done, report.Total = report.Done+download.Offset, report.Total+download.Total
				}
				query.Progress(report)
			}
		}
	}()
	return func() { cancel(); <-stopped }
}
