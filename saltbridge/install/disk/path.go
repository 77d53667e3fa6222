package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"saltbridge/saltbridge/install/fault"

	"golang.org/x/sys/unix"
)

// danglingLink is a refusal that ends when the link's target is made.
type danglingLink struct{ error }

func (d danglingLink) Unwrap() []error { return []error{d.error, fs.ErrNotExist} }

// Resolve follows the links in as much of path as exists.
func Resolve(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR) {
		return resolved, PathError("resolve", path, err)
	}
	if target, err := os.Readlink(path); err == nil {
		return "", danglingLink{fault.Refused.Errorf("%s is a link to %s, which does not exist", path, target)}
	}
	return ResolveParent(path)
}

// ResolveParent follows the links in all of path but its last element.
func ResolveParent(path string) (string, error) {
	parent, err := Resolve(filepath.Dir(path))
	return filepath.Join(parent, filepath.Base(path)), err
}

// Within reports whether path is dir or lies below it.
func Within(path, dir string) bool {
	rest, found := strings.CutPrefix(path, dir)
	return found && (rest == "" || rest[0] == '/' || dir == "/")
}

// IsAbsent reports whether err means that a resolved path leads nowhere.
func IsAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// IgnoreAbsent returns nil for an error that IsAbsent.
func IgnoreAbsent(err error) error {
	if IsAbsent(err) {
		return nil
	}
	return err
}

const dirFlags = unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC

// openDir opens a resolved path. It follows no link, so a link that appears
// after planning cannot lead a write elsewhere.
func openDir(path string) (int, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: dirFlags, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENAMETOOLONG) {
		return walkToDir(path)
	}
	return fd, err
}

// walkToDir is openDir for kernels before 5.6, for older seccomp filters, and
// for a path that a temporary name takes past PATH_MAX.
func walkToDir(path string) (int, error) {
	fd, err := unix.Open("/", dirFlags, 0)
	for name := range strings.SplitSeq(path, "/") {
		if err == nil && name != "" {
			parent := fd
			fd, err = unix.Openat(parent, name, dirFlags|unix.O_NOFOLLOW, 0)
			_ = unix.Close(parent)
		}
	}
	return fd, err
}

// at runs act in the directory that holds path. The verb is for the error.
func at(verb, path string, act func(dir int, name string) error) error {
	dir, err := openDir(filepath.Dir(path))
	if err == nil {
		defer func() { _ = unix.Close(dir) }()
		name := filepath.Base(path)
		for err = act(dir, name); errors.Is(err, unix.EINTR); {
			err = act(dir, name)
		}
	}
	return PathError(verb, path, err)
}

// PathError says "cannot verb path: cause", without naming the path twice.
func PathError(verb, path string, err error) error {
	var errno unix.Errno
	switch {
	case err == nil:
		return nil
	case errors.As(err, &errno):
		err = errno
	}
	return fmt.Errorf("cannot %s %s: %w", verb, path, err)
}

// Open follows no link, and does not wait for the writer of a pipe.
func Open(path string, flags int) (file *os.File, err error) {
	how := unix.OpenHow{Flags: uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS}
	if flags&unix.O_EXCL != 0 {
		how.Mode = 0o600
	} else {
		how.Flags |= unix.O_NONBLOCK
	}
	// One call does it where the kernel allows. The longer way also words each failure.
	if fd, err := unix.Openat2(unix.AT_FDCWD, path, &how); err == nil {
		return os.NewFile(uintptr(fd), path), nil
	}
	err = at("open", path, func(dir int, name string) error {
		fd, err := unix.Openat(dir, name, int(how.Flags), 0o600)
		if err == nil {
			file = os.NewFile(uintptr(fd), path)
		}
		return err
	})
	return file, err
}

// Lstat returns nil when nothing is there.
func Lstat(path string) (*unix.Stat_t, error) {
	var stat unix.Stat_t
	err := at("inspect", path, func(dir int, name string) error {
		return unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	})
	if err != nil {
		return nil, IgnoreAbsent(err)
	}
	return &stat, nil
}

func readLink(path string) (target string, err error) {
	err = at("read the link", path, func(dir int, name string) error {
		buffer := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(dir, name, buffer)
		target = string(buffer[:max(n, 0)])
		return err
	})
	return target, err
}

// List returns a directory's names, and none when it is missing.
func List(path string) ([]string, error) {
	dir, err := Open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, IgnoreAbsent(err)
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	return names, PathError("list", path, err)
}

// IsLink reports whether a resolved path is a symbolic link.
func IsLink(path string) bool {
	stat, _ := Lstat(path)
	return stat != nil && Describe(stat).Kind == Symlink
}

// LeadsToDir reports whether path is a directory, or a link to one.
func LeadsToDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// SameDir reports whether two paths lead to one directory.
func SameDir(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && first.IsDir() && os.SameFile(first, second)
}
