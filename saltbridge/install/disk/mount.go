package disk

import (
	"errors"
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/install/fault"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Mount identifies a filesystem that a transaction writes to, by what a reboot
// leaves the same. The device's number is no such thing.
type Mount struct {
	Point string `json:"point"`
	// Type is the magic number of statfs.
	Type uint32 `json:"type"`
	// Dir is one of the transaction's directories on it, and Inode that directory's.
	Dir   string `json:"dir"`
	Inode uint64 `json:"inode"`
}

// MountsOf lists each filesystem of the directories once. One that cannot be
// inspected is left out, since writing to it fails with a better message.
func MountsOf(dirs []string) []Mount {
	var mounts []Mount
	points := mountPoints{}
	for _, dir := range dirs {
		point := points.of(dir)
		if slices.ContainsFunc(mounts, func(m Mount) bool { return m.Point == point }) {
			continue
		}
		if m, err := points.describe(dir); err == nil {
			mounts = append(mounts, m)
		}
	}
	return mounts
}

// mountPoints remembers the mount point of each directory that it has seen.
type mountPoints map[string]string

// describe takes a missing directory for its nearest parent that exists.
func (known mountPoints) describe(dir string) (Mount, error) {
	fd, err := openDir(dir)
	if IsAbsent(err) {
		return known.describe(filepath.Dir(dir))
	}
	if err != nil {
		return Mount{}, PathError("inspect", dir, err)
	}
	defer func() { _ = unix.Close(fd) }()
	var stat unix.Stat_t
	var filesystem unix.Statfs_t
	if err := errors.Join(unix.Fstat(fd, &stat), unix.Fstatfs(fd, &filesystem)); err != nil {
		return Mount{}, PathError("inspect", dir, err)
	}
	return Mount{Point: known.of(dir), Type: uint32(filesystem.Type), Dir: dir, Inode: stat.Ino}, nil
}

func (known mountPoints) of(dir string) string {
	switch {
	case known[dir] != "":
	case dir == "/" || IsMountPoint(dir):
		known[dir] = dir
	default:
		known[dir] = known.of(filepath.Dir(dir))
	}
	return known[dir]
}

// Check fails while another filesystem shows in the place of this one, as the
// one below an empty mount point does.
func (m Mount) Check() error {
	now, err := mountPoints{}.describe(m.Dir)
	if err != nil {
		return err
	}
	sameDir := now.Dir == m.Dir && now.Inode == m.Inode
	switch {
	case now.Type == m.Type && (now.Point == m.Point || sameDir):
		return nil
	case now.Point != m.Point && Within(now.Point, m.Point):
		return fault.Unmounted.Errorf("the filesystem that holds %s is hidden by the one mounted at %s", m.Dir, now.Point)
	}
	return fault.Unmounted.Errorf("the filesystem that holds %s is not mounted at %s", m.Dir, m.Point)
}

// AttributesOf returns statx's attributes, and the mask of those that it could tell.
func AttributesOf(path string) (set, known uint64) {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, 0, &stat) != nil {
		return 0, 0
	}
	return stat.Attributes, stat.Attributes_mask
}

// IsMountPoint errs towards false: a rename then meets the mount, and is undone.
func IsMountPoint(path string) bool {
	if set, known := AttributesOf(path); known&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return set&unix.STATX_ATTR_MOUNT_ROOT != 0
	}
	// Kernels before 5.8 do not say. The library would follow a link.
	if stat, _ := Lstat(path); stat == nil || Describe(stat).Kind == Symlink {
		return false
	}
	mounted, _ := mountinfo.Mounted(path)
	return mounted
}
