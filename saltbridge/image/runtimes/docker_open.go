package runtimes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/containerd/containerd/v2/core/mount"
	dockerimage "github.com/docker/docker/api/types/image"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
	"saltbridge/saltbridge/image/layout"
)

// Open implements image.Source. It creates no container: one would hide the
// image's own /etc/hosts, and copy what lies under a VOLUME.
func (d *Docker) Open(ctx context.Context, query image.Query, identity image.Identity) (*image.Content, error) {
	found, err := d.inspect(ctx, identity.ID.String())
	if errors.Is(err, image.ErrNotFound) {
		found, err = d.inspect(ctx, query.Reference.Pinned(identity.Digest).String())
	}
	if err != nil {
		return nil, err
	}
	root, err := d.mountLayers(found)
	if err != nil {
		query.Progress(image.Progress{Message: fmt.Sprintf("having Docker export %s, since %v", query.Reference, err)})
		return d.export(ctx, query, found.ID)
	}
	// Docker forgets an image before it deletes the files.
	stillHeld := func(ctx context.Context) error {
		_, err := d.inspect(ctx, found.ID)
		return err
	}
	return &image.Content{Merged: &mounted{root: root, intact: stillHeld}, Close: root.Close}, nil
}

// export reads the image from what "docker save" writes. That is slower, but
// works with any storage driver, from any user and from another host.
func (d *Docker) export(ctx context.Context, query image.Query, id string) (*image.Content, error) {
	file, err := d.save(ctx, id)
	if err != nil {
		return nil, err
	}
	// What is opened from it has a descriptor of its own.
	defer file.Close()
	query.Reference = savedIn(file)
	return layout.OpenSaved(ctx, query)
}

func (d *Docker) origin(ctx context.Context, query image.Query, wanted image.Identity) (*origin, error) {
	found, err := d.locate(ctx, query, wanted)
	if err != nil {
		return nil, err
	}
	file, err := d.save(ctx, found.ID.String())
	if err != nil {
		return nil, err
	}
	defer file.Close()
	saved := query
	saved.Reference = savedIn(file)
	from, err := fileOrigin(ctx, saved)
	if err == nil {
		from.name = query.Reference
	}
	return from, err
}

// save writes an image to a file without a name.
func (d *Docker) save(ctx context.Context, id string) (*os.File, error) {
	engine, err := d.Connect(ctx)
	if err != nil {
		return nil, err
	}
	file, err := cache.UnnamedFile(d.options.TempDir)
	if err != nil {
		return nil, err
	}
	saved, err := engine.ImageSave(ctx, []string{id})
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
	if driver.Name != "overlay2" || !strings.HasPrefix(d.options.DockerHost, "unix://") {
		return nil, errors.New("it does not use overlay2 on this host")
	}
	layers := slices.DeleteFunc(strings.Split(driver.Data["UpperDir"]+":"+driver.Data["LowerDir"], ":"),
		func(dir string) bool { return dir == "" })
	if len(layers) == 0 || len(layers) != len(found.RootFS.Layers) {
		return nil, errors.New("it does not say where the layers are")
	}
	// With userns-remap or rootless Docker, the owners on disk are not the image's.
	top, err := os.Stat(layers[0])
	if err != nil {
		return nil, err
	}
	if top.Sys().(*syscall.Stat_t).Uid != 0 {
		return nil, errors.New("its layers do not belong to root")
	}
	return mountDetached(mount.Mount{Type: "overlay", Options: []string{"lowerdir=" + strings.Join(layers, ":")}}, d.options.TempDir)
}
