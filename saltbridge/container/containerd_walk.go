package container

import (
	"archive/tar"
	"context"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"saltbridge/saltbridge/image/unpacked"
)

func (c *containerdEngine) walk(ctx context.Context, run *Run, source string, visit visitor) error {
	return c.withView(ctx, run, func(v view) error {
		resolved, err := resolveLinks(source, v.readLink)
		if err != nil {
			return err
		}
		return v.walk(ctx, resolved, visit)
	})
}

func (c *containerdEngine) look(ctx context.Context, run *Run, use func(lstat) error) error {
	return c.withView(ctx, run, func(v view) error { return use(v.lstat) })
}

func (c *containerdEngine) withView(ctx context.Context, run *Run, use func(view) error) error {
	made, err := c.api.LoadContainer(ctx, run.Name)
	if err != nil {
		return err
	}
	spec, err := made.Spec(ctx)
	if err != nil {
		return err
	}
	root, err := c.mountSnapshot(ctx, run)
	if err != nil {
		return err
	}
	defer root.Close()
	seen := view{root: root}
	for _, bind := range slices.DeleteFunc(spec.Mounts, func(m specs.Mount) bool { return m.Type != "bind" }) {
		// The runtime has followed the links on the way, also those in earlier binds.
		found, err := locate(bind.Destination, seen.lstat)
		if err != nil {
			return err
		}
		bind.Destination = found.Path
		seen.binds = append(seen.binds, bind)
	}
	return use(seen)
}

func (c *containerdEngine) mountSnapshot(ctx context.Context, run *Run) (*os.Root, error) {
	mounts, err := c.api.SnapshotService(c.snapshotter).Mounts(ctx, run.Name)
	if err != nil {
		return nil, err
	}
	return unpacked.MountSnapshot(mounts, run.Dir)
}

// view is what a container saw: its snapshot, with its binds on top.
type view struct {
	root *os.Root
	// binds are in the order of their mounting, and their paths have no links.
	binds []specs.Mount
}

// bindOf returns the index of the bind that holds a path, or -1.
func (v view) bindOf(name string) int {
	for i, bind := range slices.Backward(v.binds) {
		if filepath.IsLocal(relative(bind.Destination, name)) {
			return i
		}
	}
	return -1
}

// open returns the tree that holds a path, and the path within it.
func (v view) open(name string) (*os.Root, string, error) {
	i := v.bindOf(name)
	if i < 0 {
		root, err := v.root.OpenRoot(".")
		return root, name, err
	}
	source, err := filepath.EvalSymlinks(v.binds[i].Source)
	if err != nil {
		return nil, "", err
	}
	if name == v.binds[i].Destination {
		root, err := os.OpenRoot(filepath.Dir(source))
		return root, path.Join("/", filepath.Base(source)), err
	}
	root, err := os.OpenRoot(source)
	return root, "/" + relative(v.binds[i].Destination, name), err
}

func (v view) lstat(name string) (fs.FileMode, string, error) {
	root, inside, err := v.open(name)
	if err != nil {
		return 0, "", err
	}
	defer root.Close()
	info, err := root.Lstat("." + inside)
	if err != nil {
		return 0, "", err
	}
	if info.Mode()&fs.ModeSymlink == 0 {
		return info.Mode(), "", nil
	}
	target, err := root.Readlink("." + inside)
	return info.Mode(), target, err
}

func (v view) readLink(name string) (string, error) {
	_, target, err := v.lstat(name)
	return target, err
}

func (v view) walk(ctx context.Context, name string, visit visitor) error {
	root, inside, err := v.open(name)
	if err != nil {
		return err
	}
	defer root.Close()
	return unpacked.Files(root, nil).Walk(ctx, inside, func(header *tar.Header, content io.Reader) error {
		header.Name = path.Join(name, relative(inside, header.Name))
		if header.Typeflag == tar.TypeLink {
			header.Linkname = path.Join(name, relative(inside, header.Linkname))
		}
		switch i := v.bindOf(header.Name); {
		case i == v.bindOf(name):
			return visit(header, content)
		case header.Name == v.binds[i].Destination && v.bindOf(path.Dir(header.Name)) == v.bindOf(name):
			return v.walk(ctx, header.Name, visit)
		}
		// A bind covered it.
		return nil
	})
}
