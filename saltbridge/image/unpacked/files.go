package unpacked

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"saltbridge/saltbridge/image"
)

// Files reads a directory as if it were the root of an image. intact, if set,
// fails when the image was removed while it was read.
func Files(root *os.Root, intact func(context.Context) error) image.Filesystem {
	return &mounted{root: root, intact: intact}
}

// mounted is the image.Filesystem of an image that is mounted at root.
type mounted struct {
	root   *os.Root
	intact func(context.Context) error
}

func (m *mounted) Lstat(ctx context.Context, name string) (*tar.Header, error) {
	header, _, err := describe(m.root, "."+name, name)
	if err != nil {
		return nil, m.checked(ctx, err)
	}
	return header, nil
}

func (m *mounted) Walk(ctx context.Context, name string, visit func(*tar.Header, io.Reader) error) error {
	w := walk{visit: visit, firstName: map[inode]string{}}
	return m.checked(ctx, w.entry(ctx, m.root, "."+name, name))
}

// checked distrusts any outcome, an absence too, once the image is gone.
func (m *mounted) checked(ctx context.Context, outcome error) error {
	if m.intact != nil && ctx.Err() == nil {
		if err := m.intact(ctx); err != nil {
			return fmt.Errorf("cannot finish reading the image: %w", err)
		}
	}
	return outcome
}

type inode struct{ device, number uint64 }

type walk struct {
	visit     func(*tar.Header, io.Reader) error
	firstName map[inode]string
}

// entry visits what parent holds under base, and the image under name.
func (w *walk) entry(ctx context.Context, parent *os.Root, base, name string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	header, stat, err := describe(parent, base, name)
	if err != nil {
		return err
	}
	if header.Typeflag == tar.TypeReg {
		return w.file(parent, base, header, stat)
	}
	if err := w.visit(header, nil); err != nil || header.Typeflag != tar.TypeDir {
		return err
	}
	dir, err := parent.OpenRoot(base)
	if err != nil {
		return err
	}
	defer dir.Close()
	children, err := namesIn(dir)
	if err != nil {
		return err
	}
	for _, child := range children {
		// overlayfs lists the whiteouts in a directory that only one layer has.
		if _, _, err := describe(dir, child, child); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := w.entry(ctx, dir, child, path.Join(name, child)); err != nil {
			return err
		}
	}
	return nil
}

func (w *walk) file(parent *os.Root, base string, header *tar.Header, stat *syscall.Stat_t) error {
	file, err := parent.Open(base)
	if err != nil {
		return err
	}
	defer file.Close()
	var capabilities [64]byte
	switch n, err := unix.Fgetxattr(int(file.Fd()), "security.capability", capabilities[:]); {
	case err == nil:
		header.PAXRecords = map[string]string{image.CapabilityRecord: string(capabilities[:n])}
	case !errors.Is(err, unix.ENODATA) && !errors.Is(err, unix.ENOTSUP):
		return fmt.Errorf("cannot read the capabilities of %s: %w", header.Name, err)
	}
	if stat.Nlink > 1 {
		id := inode{stat.Dev, stat.Ino}
		if first, seen := w.firstName[id]; seen {
			header.Typeflag, header.Linkname, header.Size = tar.TypeLink, first, 0
			return w.visit(header, nil)
		}
		w.firstName[id] = header.Name
	}
	return w.visit(header, file)
}

func namesIn(dir *os.Root) ([]string, error) {
	file, err := dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	names, err := file.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

func describe(parent *os.Root, base, name string) (*tar.Header, *syscall.Stat_t, error) {
	info, err := parent.Lstat(base)
	if err != nil {
		return nil, nil, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	header := &tar.Header{Name: name, Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid)}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		header.Typeflag, header.Size = tar.TypeReg, stat.Size
	case unix.S_IFDIR:
		header.Typeflag = tar.TypeDir
	case unix.S_IFLNK:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = parent.Readlink(base)
	case unix.S_IFBLK:
		header.Typeflag = tar.TypeBlock
	case unix.S_IFCHR:
		// A bottom layer that is read by itself still shows its whiteouts.
		if header.Typeflag = tar.TypeChar; stat.Rdev == 0 {
			err = &fs.PathError{Op: "lstat", Path: name, Err: fs.ErrNotExist}
		}
	default:
		header.Typeflag = tar.TypeFifo
	}
	return header, stat, err
}
