package install

import (
	"context"
	"encoding/hex"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// found is what a path holds now.
type found struct {
	State
	stamp stamp
	links uint64
}

func (f *found) state() *State {
	if f == nil {
		return nil
	}
	return &f.State
}

// inspector reads paths, and hashes each version of a file at most once.
type inspector struct {
	hashed map[string]*found
}

func newInspector() *inspector { return &inspector{hashed: map[string]*found{}} }

// shallow describes a path by its inode alone.
func shallow(stat *unix.Stat_t) *found {
	f := &found{State: State{Mode: stat.Mode & 0o7777, UID: int(stat.Uid), GID: int(stat.Gid)}}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		f.Kind, f.Size, f.stamp = File, stat.Size, stampOf(stat)
		f.links = uint64(stat.Nlink) //nolint:unconvert // It is narrower on arm64.
	case unix.S_IFDIR:
		f.Kind = Dir
	case unix.S_IFLNK:
		f.Kind, f.Mode = Symlink, 0
	default:
		f.Kind = special
	}
	return f
}

// look returns nil when nothing is there. A file that still has the stamp in
// its receipt, which may be nil, is not read.
func (i *inspector) look(ctx context.Context, path string, known *receipt) (*found, error) {
	if ctx.Err() != nil {
		return nil, pathError("inspect", path, ctx.Err())
	}
	stat, err := lstat(path)
	if stat == nil {
		return nil, err
	}
	f := shallow(stat)
	switch earlier := i.hashed[path]; {
	case f.Kind == Symlink:
		f.Target, err = readLink(path)
	case f.Kind != File:
	case known != nil && known.Stamp == f.stamp:
		f.SHA256, f.Capabilities = known.SHA256, known.Capabilities
	case earlier != nil && earlier.stamp == f.stamp:
		f.SHA256, f.Capabilities = earlier.SHA256, earlier.Capabilities
	default:
		if f, err = readFile(ctx, path); err == nil {
			i.hashed[path] = f
		}
	}
	if err != nil {
		return nil, ignoreAbsent(err)
	}
	return f, nil
}

// readFile describes the file that it opens, which may be newer than the one
// its caller saw. The stamp is from before the read, so a write during the
// read makes the next look hash again.
func readFile(ctx context.Context, path string) (*found, error) {
	file, err := open(path, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return nil, pathError("inspect", path, err)
	}
	f := shallow(&stat)
	if f.Kind != File {
		return f, nil
	}
	if f.Capabilities, err = readCapabilities(file); err != nil {
		return nil, err
	}
	outlastTick(f.stamp.Ctime)
	f.SHA256, err = hashFile(ctx, file)
	return f, err
}

func readCapabilities(file *os.File) (string, error) {
	var value [64]byte
	n, err := unix.Fgetxattr(int(file.Fd()), capabilityAttribute, value[:])
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.EOPNOTSUPP) {
		return "", nil
	}
	return hex.EncodeToString(value[:max(n, 0)]), pathError("read the capabilities of", file.Name(), err)
}
