package install

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrUnmounted means that the filesystem which a change was made on is not there.
var ErrUnmounted = errors.New("not mounted")

// mount identifies a filesystem that a transaction writes to, by what a reboot
// leaves the same. The device's number is no such thing.
type mount struct {
	Point string `json:"point"`
	// Type is the magic number of statfs.
	Type uint32 `json:"type"`
	// Dir is one of the transaction's directories on it, and Inode that directory's.
	Dir   string `json:"dir"`
	Inode uint64 `json:"inode"`
}

// mountsOf lists each filesystem of the directories once. One that cannot be
// inspected is left out, since writing to it fails with a better message.
func mountsOf(dirs []string) []mount {
	var mounts []mount
	points := mountPoints{}
	for _, dir := range dirs {
		point := points.of(dir)
		if slices.ContainsFunc(mounts, func(m mount) bool { return m.Point == point }) {
			continue
		}
		if m, err := points.describe(dir); err == nil {
			mounts = append(mounts, m)
		}
	}
	return mounts
}

// checkMounts fails while another filesystem shows where the transaction wrote,
// as the one below an empty mount point does.
func (i *intent) checkMounts() error {
	points := mountPoints{}
	for _, then := range i.Mounts {
		now, err := points.describe(then.Dir)
		if err != nil {
			return err
		}
		if now.Type == then.Type && (now.Point == then.Point || now.Dir == then.Dir && now.Inode == then.Inode) {
			continue
		}
		// The directory may have been moved to another disk, with all that it held.
		if names, _ := list(then.Dir); slices.ContainsFunc(names, i.isTemporary) {
			continue
		}
		if now.Point != then.Point && within(now.Point, then.Point) {
			return failf(ErrUnmounted, "the filesystem that holds %s is hidden by the one mounted at %s", then.Dir, now.Point)
		}
		return failf(ErrUnmounted, "the filesystem that holds %s is not mounted at %s", then.Dir, then.Point)
	}
	return nil
}

func (i *intent) isTemporary(name string) bool { return strings.HasPrefix(name, temporaryPrefix+i.ID) }

// mountPoints remembers the mount point of each directory that it has seen.
type mountPoints map[string]string

// describe takes a missing directory for its nearest parent that exists.
func (known mountPoints) describe(dir string) (mount, error) {
	fd, err := openDir(dir)
	if absent(err) {
		return known.describe(filepath.Dir(dir))
	}
	if err != nil {
		return mount{}, pathError("inspect", dir, err)
	}
	defer func() { _ = unix.Close(fd) }()
	var stat unix.Stat_t
	var filesystem unix.Statfs_t
	if err := errors.Join(unix.Fstat(fd, &stat), unix.Fstatfs(fd, &filesystem)); err != nil {
		return mount{}, pathError("inspect", dir, err)
	}
	return mount{Point: known.of(dir), Type: uint32(filesystem.Type), Dir: dir, Inode: stat.Ino}, nil
}

func (known mountPoints) of(dir string) string {
	switch {
	case known[dir] != "":
	case dir == "/" || isMountPoint(dir):
		known[dir] = dir
	default:
		known[dir] = known.of(filepath.Dir(dir))
	}
	return known[dir]
}
