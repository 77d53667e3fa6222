package container

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/containerd/errdefs"
)

// files returns the container, and the way to read it if the engine is Podman.
func (d *dockerEngine) files(ctx context.Context, run *Run) (id string, _ *podmanFiles, err error) {
	if id, err = d.find(ctx, run); err != nil {
		return "", nil, err
	}
	if podman, err := d.isPodman(ctx); !podman {
		return id, nil, err
	}
	files, err := d.podmanFiles(ctx, id)
	return id, files, err
}

func (d *dockerEngine) look(ctx context.Context, run *Run, use func(lstat) error) error {
	id, podman, err := d.files(ctx, run)
	if err != nil {
		return err
	}
	if podman != nil {
		return use(podman.lstat(ctx))
	}
	return use(func(name string) (fs.FileMode, string, error) {
		stat, err := d.api.ContainerStatPath(ctx, id, name)
		return stat.Mode, stat.LinkTarget, notExistIfNotFound(err)
	})
}

func (d *dockerEngine) walk(ctx context.Context, run *Run, source string, visit visitor) error {
	id, podman, err := d.files(ctx, run)
	if err != nil {
		return err
	}
	if podman != nil {
		return podman.walk(ctx, source, visit)
	}
	stream, stat, err := d.api.CopyFromContainer(ctx, id, source)
	if err == nil && stat.Mode&fs.ModeSymlink != 0 {
		// Docker has resolved the target to its end.
		stream.Close()
		source = stat.LinkTarget
		stream, _, err = d.api.CopyFromContainer(ctx, id, source)
	}
	if err != nil {
		return notExistIfNotFound(err)
	}
	defer stream.Close()
	return walkArchive(stream, source, visit)
}

// walkArchive reads a copy of source, in which the first element of each name stands for it.
func walkArchive(stream io.Reader, source string, visit visitor) error {
	absolute := func(name string) string {
		_, below, _ := strings.Cut(name, "/")
		return path.Join(source, below)
	}
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		header.Name = absolute(header.Name)
		if header.Typeflag == tar.TypeLink {
			header.Linkname = absolute(header.Linkname)
		}
		if err := visit(header, archive); err != nil {
			return err
		}
	}
}

func notExistIfNotFound(err error) error {
	if errdefs.IsNotFound(err) {
		return fs.ErrNotExist
	}
	return err
}
