package runtimes

import (
	"context"
	"errors"
	"fmt"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"k8s.io/apimachinery/pkg/util/version"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/wait"
)

const (
	pinLabel = "io.cri-containerd.pinned"
	pinValue = "pinned"
	// firstToPin is the first containerd whose CRI sees a label that is set after the pull.
	firstToPin = "1.7.10"
)

// ErrCannotPin is a runtime in which a pin would not protect the image.
var ErrCannotPin = errors.New("cannot pin")

// Pin is a change to whether the kubelet may collect an image.
type Pin struct {
	// To is the state that the names get.
	To bool
	// Done is true once Apply has seen it hold.
	Done bool
}

// names are those that the placement gives its image.
func (p *Placement) names() []image.Reference {
	if p.Alias != nil {
		return []image.Reference{p.Name, p.Alias.Name}
	}
	return []image.Reference{p.Name}
}

func (p *Placement) planPin(ctx context.Context) error {
	wanted := *p.wantsPin
	c, isContainerd := p.Runtime.(*Containerd)
	switch {
	case !isContainerd && wanted:
		return image.Errorf(ErrCannotPin, "Docker cannot pin an image; leave pin out, or use containerd")
	case !isContainerd:
		return nil
	}
	client, err := c.Connect(ctx)
	if err == nil && wanted {
		err = c.checkCanPin(ctx, client, p.request.Platform)
	}
	if err != nil {
		return err
	}
	for _, name := range p.names() {
		record, err := client.ImageService().Get(ctx, name.String())
		if err != nil && !errdefs.IsNotFound(err) {
			return err
		}
		isPinned := hasPinLabel(record)
		if isPinned && wanted {
			if isPinned, err = kubeletSeesPin(ctx, client, name); err != nil {
				return err
			}
		}
		if isPinned != wanted {
			p.Pin = &Pin{To: wanted}
		}
	}
	return nil
}

func hasPinLabel(record images.Image) bool { return record.Labels[pinLabel] == pinValue }

func (c *Containerd) checkCanPin(ctx context.Context, client *containerd.Client, platform image.Platform) error {
	switch snapshotter, err := c.criSnapshotter(ctx, client); {
	case err != nil:
		return err
	case snapshotter == "" || !forThisHost(platform):
		return image.Errorf(ErrCannotPin, "a pin counts only for the kubelet's images: with CRI on, in the namespace %s, "+
			"and for this host's platform; leave pin out", kubeletNamespace)
	}
	running, err := client.Version(ctx)
	if err != nil {
		return err
	}
	// With a version that cannot be read, CRI's answer decides.
	if have, err := version.ParseGeneric(running.Version); err == nil && have.LessThan(version.MustParseGeneric(firstToPin)) {
		return image.Errorf(ErrCannotPin, "containerd %s would not tell the kubelet of a pin; upgrade it to %s or later, or leave pin out",
			running.Version, firstToPin)
	}
	return nil
}

func kubeletSeesPin(ctx context.Context, client *containerd.Client, name image.Reference) (bool, error) {
	found, err := cri.NewImageServiceClient(connection(client)).ImageStatus(ctx,
		&cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name.String()}})
	return found.GetImage().GetPinned(), err
}

// applyPin runs after every change, since a pull may drop the label.
func (p *Placement) applyPin(ctx context.Context) error {
	c, isContainerd := p.Runtime.(*Containerd)
	if !isContainerd {
		return nil
	}
	client, err := c.Connect(ctx)
	if err != nil {
		return err
	}
	for _, name := range p.names() {
		if err := setPinLabel(ctx, client, name, *p.wantsPin); err != nil {
			return err
		}
		if *p.wantsPin {
			if err := awaitPin(ctx, client, name); err != nil {
				return err
			}
		}
	}
	if p.Pin != nil {
		p.Pin.Done = true
	}
	return nil
}

func setPinLabel(ctx context.Context, client *containerd.Client, name image.Reference, pinned bool) error {
	record := images.Image{Name: name.String(), Labels: map[string]string{}}
	if pinned {
		record.Labels[pinLabel] = pinValue
	}
	if _, err := client.ImageService().Update(ctx, record, "labels."+pinLabel); err != nil {
		return fmt.Errorf("cannot change the pin of %s: %w", name, err)
	}
	return nil
}

// awaitPin takes the label off again if it has no effect, so that nobody relies on it.
func awaitPin(ctx context.Context, client *containerd.Client, name image.Reference) error {
	short, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	err := criPace.Until(short, func() (bool, error) { return kubeletSeesPin(short, client, name) })
	if err == nil || short.Err() == nil {
		return err
	}
	ctx, cancel = wait.Outlast(ctx, cleanupTimeout)
	defer cancel()
	return errors.Join(
		image.Errorf(ErrCannotPin, "it is there, but containerd does not report it to the kubelet as pinned; upgrade containerd"),
		setPinLabel(ctx, client, name, false))
}
