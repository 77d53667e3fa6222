package runtimes

import (
	"context"
	"path"
	"slices"

	"github.com/docker/docker/api/types"
	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/image"
)

// checkLayers proves that an image has the layers which its configuration lists.
// Docker sees to that itself, but Podman gives that ID to an image with other layers too.
func (d *Docker) checkLayers(ctx context.Context, query image.Query, identity image.Identity) error {
	engine, err := d.Connect(ctx)
	if err != nil {
		return err
	}
	version, err := engine.ServerVersion(ctx)
	if err != nil {
		return unreachable(ctx, "Docker", d.options.DockerHost, err)
	}
	if !slices.ContainsFunc(version.Components, func(c types.ComponentVersion) bool { return c.Name == "Podman Engine" }) {
		return nil
	}
	held, err := d.Find(ctx, query, identity)
	if err != nil {
		return err
	}
	top, isOverlay := held.inspected.GraphDriver.Data["UpperDir"]
	if !isOverlay {
		return image.Errorf(image.ErrSignature, "the signature cannot be tied to Podman's layers unless it uses the overlay driver")
	}
	if path.Base(path.Dir(top)) != podmanLayerID(held.inspected.RootFS.Layers) {
		return image.Errorf(image.ErrSignature, "Podman's image has other layers than the signature covers; remove it with podman rmi")
	}
	return nil
}

// podmanLayerID is the name of the top layer's folder, which Podman derives from the content of all.
func podmanLayerID(diffIDs []string) (id string) {
	for _, diffID := range diffIDs {
		if own := digest.Digest(diffID).Encoded(); id == "" {
			id = own
		} else {
			id = digest.FromString(id + "+" + own).Encoded()
		}
	}
	return id
}
