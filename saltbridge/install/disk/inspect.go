package disk

import (
	"context"
	"encoding/hex"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Found is what a path holds now.
type Found struct {
	State
	Stamp Stamp
	Links uint64
}

// StateOrNil returns the state, and nil when nothing was found.
func (f *Found) StateOrNil() *State {
	if f == nil {
		return nil
	}
	return &f.State
}

// Inspector reads paths, and hashes each version of a file at most once.
type Inspector struct {
	Hashed map[string]*Found
}

// NewInspector returns one that has hashed nothing yet.
func NewInspector() *Inspector { return &Inspector{Hashed: map[string]*Found{}} }

// Describe describes a path by its inode alone.
func Describe(stat *unix.Stat_t) *Found {
	f := &Found{State: State{Mode: stat.Mode & 0o7777, UID: int(stat.Uid), GID: int(stat.Gid)}}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		f.Kind, f.Size, f.Stamp = File, stat.Size, StampOf(stat)
		f.Links = uint64(stat.Nlink) //nolint:unconvert // It is narrower on arm64.
	case unix.S_IFDIR:
		f.Kind = Dir
	case unix.S_IFLNK:
		f.Kind, f.Mode = Symlink, 0
	default:
		f.Kind = Special
	}
	return f
}

// Look returns nil when nothing is there. A file that still has the stamp of
// known, which may be nil, is not read.
func (i *Inspector) Look(ctx context.Context, path string, known *Found) (*Found, error) {
	if ctx.Err() != nil {
		return nil, PathError("inspect", path, ctx.Err())
	}
	stat, err := Lstat(path)
	if stat == nil {
		return nil, err
	}
	f := Describe(stat)
	switch earlier := i.Hashed[path]; {
	case f.Kind == Symlink:
		f.Target, err = readLink(path)
	case f.Kind != File:
	case known != nil && known.Stamp == f.Stamp:
		f.SHA256, f.Capabilities = known.SHA256, known.Capabilities
	case earlier != nil && earlier.Stamp == f.Stamp:
		f.SHA256, f.Capabilities = earlier.SHA256, earlier.Capabilities
	default:
		if f, err = InspectFile(ctx, path); err == nil {
			i.Hashed[path] = f
		}
	}
	if err != nil {
		return nil, IgnoreAbsent(err)
	}
	return f, nil
}

// InspectFile describes the file that it opens, which may be newer than the one
// its caller saw. The stamp is from before the read, so a write during the
// read makes the next look hash again.
func InspectFile(ctx context.Context, path string) (*Found, error) {
	file, err := Open(path, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return nil, PathError("inspect", path, err)
	}
	f := Describe(&stat)
	if f.Kind != File {
		return f, nil
	}
	if f.Capabilities, err = readCapabilities(file); err != nil {
		return nil, err
	}
	AwaitTick(f.Stamp.Ctime)
	f.SHA256, err = hashFile(ctx, file)
	return f, err
}

func readCapabilities(file *os.File) (string, error) {
	var value [64]byte
	n, err := unix.Fgetxattr(int(file.Fd()), capabilityAttribute, value[:])
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.EOPNOTSUPP) {
		return "", nil
	}
	return hex.EncodeToString(value[:max(n, 0)]), PathError("read the capabilities of", file.Name(), err)
}
