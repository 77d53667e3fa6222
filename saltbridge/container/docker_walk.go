package container

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"

	"github.com/containerd/errdefs"
)

func (d *dockerEngine) look(ctx context.Context, run *Run, use func(lstat) error) error {
	id, err := d.find(ctx, run)
	if err != nil {
		return err
	}
	return use(func(name string) (fs.FileMode, string, error) {
		stat, err := d.api.ContainerStatPath(ctx, id, name)
		if errdefs.IsNotFound(err) {
			err = fs.ErrNotExist
		}
		return stat.Mode, stat.LinkTarget, err
	})
}

func (d *dockerEngine) walk(ctx context.Context, run *Run, source string, visit visitor) error {
	id, err := d.find(ctx, run)
	if err != nil {
		return err
	}
	stream, stat, err := d.api.CopyFromContainer(ctx, id, source)
	if err == nil && stat.Mode&fs.ModeSymlink != 0 {
		// Docker has resolved the target to its end.
		stream.Close()
		source = stat.LinkTarget
		stream, _, err = d.api.CopyFromContainer(ctx, id, source)
	}
	if errdefs.IsNotFound(err) {
		return fs.ErrNotExist
	}
	if err != nil {
		return err
	}
	defer stream.Close()
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		header.Name = path.Join(path.Dir(source), header.Name)
		if header.Typeflag == tar.TypeLink {
			header.Linkname = path.Join(path.Dir(source), header.Linkname)
		}
		if err := visit(header, archive); err != nil {
			return err
		}
	}
}
