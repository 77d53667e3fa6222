package runtimes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/mount"
	dockerimage "github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
	"saltbridge/saltbridge/image/layout"
	"saltbridge/saltbridge/image/unpacked"
)

// Open implements image.Source. It creates no container: one would hide the
// image's own /etc/hosts, and copy what lies under a VOLUME.
func (d *Docker) Open(ctx context.Context, query image.Query, identity image.Identity) (*image.Content, error) {
	held, err := d.Find(ctx, query, identity)
	if err != nil {
		return nil, err
	}
	var content *image.Content
	if held.Manifest == nil {
		content, err = d.openLayers(held)
	} else {
		var store *Containerd
		if store, err = d.storeOf(ctx, held); err == nil {
			identity.ID = held.ID // The table may have Docker's handle in its place.
			return store.open(ctx, identity, func() (image.Identity, error) { return held.Identity, nil })
		}
	}
	if err != nil {
		query.Progress(image.Progress{Message: fmt.Sprintf("having Docker export %s, since %v", query.Reference, err)})
		return d.export(ctx, query, held)
	}
	return content, nil
}

func (d *Docker) openLayers(held DockerImage) (*image.Content, error) {
	root, err := d.mountLayers(held.inspected)
	if err != nil {
		return nil, err
	}
	// Docker forgets an image before it deletes the files.
	stillHeld := func(ctx context.Context) error {
		_, err := d.inspect(ctx, held.Handle)
		return err
	}
	return &image.Content{Merged: unpacked.Files(root, stillHeld), Close: root.Close}, nil
}

// export reads the image from what "docker save" writes. That is slower, but
// works with any storage driver, from any user and from another host.
func (d *Docker) export(ctx context.Context, query image.Query, held DockerImage) (*image.Content, error) {
	file, err := d.save(ctx, held.Handle, held.onlyItsPlatform()...)
	if err != nil {
		return nil, err
	}
	// What is opened from it has a descriptor of its own.
	defer file.Close()
	query.Reference = savedIn(file)
	if held.Manifest != nil {
		query.Reference.Digest = held.ID
	}
	return layout.OpenSaved(ctx, query)
}

func (d *Docker) origin(ctx context.Context, query image.Query, wanted image.Identity) (*origin, error) {
	held, err := d.Find(ctx, query, wanted)
	if err != nil {
		return nil, err
	}
	if store, err := d.storeOf(ctx, held); err == nil {
		return store.origin(ctx, query, held.Identity)
	}
	file, err := d.save(ctx, held.Handle)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	saved := query
	saved.Reference = savedIn(file)
	if held.Manifest != nil {
		// It has the manifests that Docker got, and so keeps the digest.
		saved.Reference.Transport, saved.Reference.Digest = image.OCIArchive, held.Digest
	}
	from, err := fileOrigin(ctx, saved)
	if err == nil {
		from.name = query.Reference
	}
	return from, err
}

// save writes an image to a file without a name.
func (d *Docker) save(ctx context.Context, handle string, options ...client.ImageSaveOption) (*os.File, error) {
	engine, err := d.Connect(ctx)
	if err != nil {
		return nil, err
	}
	file, err := cache.UnnamedFile(d.options.TempDir)
	if err != nil {
		return nil, err
	}
	saved, err := engine.ImageSave(ctx, []string{handle}, options...)
	if err == nil {
		defer saved.Close()
		_, err = io.Copy(file, saved)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot export the image from Docker: %w", err), file.Close())
	}
	return file, nil
}

func savedIn(file *os.File) image.Reference {
	return image.Reference{Transport: image.Archive, Path: fmt.Sprintf("/proc/self/fd/%d", file.Fd())}
}

// mountLayers stacks the engine's unpacked layers, as it does for a container.
func (d *Docker) mountLayers(found dockerimage.InspectResponse) (*os.Root, error) {
	driver := found.GraphDriver
	if driver.Name != "overlay2" || !d.isLocal() {
		return nil, errors.New("it does not use overlay2 on this host")
	}
	layers := slices.DeleteFunc(strings.Split(driver.Data["UpperDir"]+":"+driver.Data["LowerDir"], ":"),
		func(dir string) bool { return dir == "" })
	if len(layers) == 0 || len(layers) != len(found.RootFS.Layers) {
		return nil, errors.New("it does not say where the layers are")
	}
	// With userns-remap or rootless Docker, the owners on disk are not the image's.
	if !belongsToRoot(layers[0]) {
		return nil, errors.New("its layers do not belong to root")
	}
	stack := mount.Mount{Type: "overlay", Options: []string{"lowerdir=" + strings.Join(layers, ":")}}
	return unpacked.Mount(stack, d.options.TempDir)
}
