package runtimes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	dockercontainer "github.com/docker/docker/api/types/container"
	dockerimage "github.com/docker/docker/api/types/image"
	"github.com/opencontainers/go-digest"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"saltbridge/saltbridge/image"
)

// ErrInUse is an image of which a container exists.
var ErrInUse = errors.New("the image is in use")

// Removal is the plan for taking a name out of a runtime. The image goes with its last name.
type Removal struct {
	// Digest is what the name means.
	Digest digest.Digest
	// names are deleted in this order.
	names []string
	// users are the containers of the image, running or not.
	users []string
}

// PlanRemoval returns nil if the runtime lacks the name. A digest stands for all
// the tags that it has in its repository.
func PlanRemoval(ctx context.Context, runtime Runtime, name image.Reference) (*Removal, error) {
	removal, err := runtime.planRemoval(ctx, name.Canonical())
	if err != nil {
		return nil, fmt.Errorf("cannot remove %s from %s: %w", name, runtime.Name(), err)
	}
	if removal != nil && len(removal.users) > 0 {
		const shown = 5
		slices.Sort(removal.users)
		users := strings.Join(removal.users[:min(shown, len(removal.users))], ", ")
		if more := len(removal.users) - shown; more > 0 {
			users += fmt.Sprintf(" and %d more", more)
		}
		return nil, image.Errorf(ErrInUse, "%s is in use in %s, by %s; remove those containers first, stopped ones too",
			name, runtime.Name(), users)
	}
	return removal, nil
}

// Remove looks again, since a container may have started after the plan, and
// returns once the name is gone.
func Remove(ctx context.Context, runtime Runtime, name image.Reference) error {
	removal, err := PlanRemoval(ctx, runtime, name)
	if removal == nil {
		return err
	}
	for _, one := range removal.names {
		if err := runtime.removeName(ctx, one); err != nil && !errdefs.IsNotFound(err) {
			return fmt.Errorf("cannot remove %s from %s: %w", one, runtime.Name(), err)
		}
	}
	if left, err := PlanRemoval(ctx, runtime, name); left == nil {
		return err
	}
	return fmt.Errorf("%s has %s again; another program may be pulling it", runtime.Name(), name)
}

func inRepository(name string, ref image.Reference) bool {
	parsed, err := image.ParseReference(name)
	return err == nil && parsed.Name() == ref.Name()
}

func (d *Docker) planRemoval(ctx context.Context, name image.Reference) (*Removal, error) {
	found, err := d.inspect(ctx, name.String())
	if errors.Is(err, image.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	removal := &Removal{Digest: repoDigest(found, name), names: []string{name.String()}}
	if name.Digest != "" {
		tags := slices.DeleteFunc(found.RepoTags, func(tag string) bool { return !inRepository(tag, name) })
		removal.Digest, removal.names = name.Digest, append(tags, name.String())
	}
	engine, err := d.Connect(ctx)
	if err != nil {
		return nil, err
	}
	all, err := engine.ContainerList(ctx, dockercontainer.ListOptions{All: true})
	for _, container := range all {
		if container.ImageID == found.ID {
			removal.users = append(removal.users, strings.TrimPrefix(append(container.Names, container.ID)[0], "/"))
		}
	}
	return removal, err
}

func (d *Docker) removeName(ctx context.Context, name string) error {
	engine, err := d.Connect(ctx)
	if err != nil {
		return err
	}
	_, err = engine.ImageRemove(ctx, name, dockerimage.RemoveOptions{PruneChildren: true})
	if errdefs.IsConflict(err) {
		return image.Errorf(ErrInUse, "it is in use: %w", err)
	}
	return err
}

func (c *Containerd) planRemoval(ctx context.Context, name image.Reference) (*Removal, error) {
	client, err := c.Connect(ctx)
	if err != nil {
		return nil, err
	}
	all, err := client.ImageService().List(ctx)
	if err != nil {
		return nil, err
	}
	isMeant := func(record images.Image) bool {
		return record.Name == name.String() || record.Target.Digest == name.Digest && inRepository(record.Name, name)
	}
	first := slices.IndexFunc(all, isMeant)
	if first < 0 {
		return nil, nil
	}
	removal := &Removal{Digest: all[first].Target.Digest}
	// CRI and every pull add names of their own, which would keep the content. As in Docker,
	// a digest goes with the last tag of its repository, and the ID with the last name of all.
	var meant, digests, ids, others []string
	for _, record := range all {
		switch {
		case isMeant(record):
			meant = append(meant, record.Name)
		case record.Target.Digest != removal.Digest:
		case !hasPinLabel(record) && digest.Digest(record.Name).Validate() == nil:
			ids = append(ids, record.Name)
		case !hasPinLabel(record) && strings.Contains(record.Name, "@") && inRepository(record.Name, name):
			digests = append(digests, record.Name)
		default:
			others = append(others, record.Name)
		}
	}
	if len(others) > 0 {
		ids = nil
	}
	if slices.ContainsFunc(others, func(other string) bool { return inRepository(other, name) }) {
		digests = nil
	}
	// The name that was asked for goes last, so that a second call finishes a first that died.
	removal.names = slices.Concat(ids, digests, meant)
	removal.users, err = usersOf(ctx, client, all, all[first])
	return removal, err
}

// usersOf finds the containers of an image, also where their tag has moved on since.
func usersOf(ctx context.Context, client *containerd.Client, all []images.Image, record images.Image) (users []string, err error) {
	existing, err := client.ContainerService().List(ctx)
	if err != nil {
		return nil, err
	}
	byName := map[string]images.Image{}
	for _, other := range all {
		byName[other.Name] = other
	}
	top := topOf(ctx, client, record)
	for _, container := range existing {
		named, found := byName[container.Image]
		// Two images may have the same layers, so a name that still fits them decides.
		if found && named.Target.Digest == record.Target.Digest ||
			top != "" && parentOf(ctx, client, container) == top && (!found || topOf(ctx, client, named) != top) {
			users = append(users, describeContainer(container))
		}
	}
	return users, nil
}

// topOf is empty for an image that cannot have run on this host.
func topOf(ctx context.Context, client *containerd.Client, record images.Image) string {
	config, err := containerd.NewImage(client, record).Config(ctx)
	if err != nil {
		return ""
	}
	top, _ := topSnapshot(ctx, client, image.Identity{ID: config.Digest})
	return top
}

func parentOf(ctx context.Context, client *containerd.Client, container containers.Container) string {
	if container.SnapshotKey == "" {
		return ""
	}
	info, _ := client.SnapshotService(container.Snapshotter).Stat(ctx, container.SnapshotKey) // It may be gone by now.
	return info.Parent
}

func describeContainer(container containers.Container) string {
	if pod := container.Labels["io.kubernetes.pod.name"]; pod != "" {
		return fmt.Sprintf("%.12s of the pod %s/%s", container.ID, container.Labels["io.kubernetes.pod.namespace"], pod)
	}
	return container.ID
}

// removeName returns once CRI, which learns of it by an event, has dropped the name too.
func (c *Containerd) removeName(ctx context.Context, name string) error {
	client, err := c.Connect(ctx)
	if err != nil {
		return err
	}
	if err := client.ImageService().Delete(ctx, name, images.SynchronousDelete()); err != nil {
		return err
	}
	if snapshotter, err := c.criSnapshotter(ctx, client); err != nil || snapshotter == "" {
		return err
	}
	err = criPace.Until(ctx, func() (bool, error) {
		found, err := cri.NewImageServiceClient(connection(client)).ImageStatus(ctx,
			&cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}})
		return !slices.Contains(slices.Concat(found.GetImage().GetRepoTags(), found.GetImage().GetRepoDigests()), name), err
	})
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("CRI still lists it for the kubelet: %w", ctx.Err())
	}
	return err
}
