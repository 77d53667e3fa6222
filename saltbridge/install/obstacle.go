package install

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// checkSteps finds what the kernel would refuse, without trying it. So a dry
// run predicts the failure, and a real one fails before it downloads.
func (d *draft) checkSteps() error {
	checked := map[string]bool{}
	for i := range d.steps {
		s := &d.steps[i]
		dir := filepath.Dir(s.Path)
		if s.adjusts() {
			dir = s.Path
		}
		if s.Top == i && !checked[dir] {
			checked[dir] = true
			if err := checkWritable(dir); err != nil {
				return err
			}
		}
		if s.Old != nil {
			if err := checkMovable(s.Path); err != nil {
				return err
			}
		}
		if s.New != nil && !mayGiveTo(s.New.UID, s.New.GID) {
			return fmt.Errorf("%w; the daemon must run as root to give files to others", pathError("set the owner of", s.Path, unix.EPERM))
		}
	}
	return nil
}

// CheckDestination refuses a destination that can take no new content, whatever
// that will be. It spares the work of making it.
func (in *Installer) CheckDestination(destination string) error {
	if err := checkLength(destination); err != nil {
		return err
	}
	root, err := in.resolveDestination(destination)
	if err != nil {
		return err
	}
	if within(root, in.stateDir) {
		return inStateFolder(root)
	}
	for path := root; ; path = filepath.Dir(path) {
		stat, err := lstat(path)
		switch {
		case err != nil:
			return err
		case stat == nil:
		case shallow(stat).Kind == Dir:
			return checkWritable(path)
		case path != root:
			return failf(ErrRefused, "%s is not a directory", path)
		default:
			if err := checkMovable(path); err != nil {
				return err
			}
		}
	}
}

// kernelFilesystems show the kernel's own state, and take no files.
var kernelFilesystems = []uint32{
	unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC,
	unix.DEVPTS_SUPER_MAGIC, unix.DEBUGFS_MAGIC, unix.TRACEFS_MAGIC, unix.SECURITYFS_MAGIC, unix.BPF_FS_MAGIC,
}

func checkWritable(dir string) error {
	var filesystem unix.Statfs_t
	if err := unix.Statfs(dir, &filesystem); err != nil {
		return ignoreAbsent(pathError("inspect", dir, err))
	}
	switch {
	case filesystem.Flags&unix.ST_RDONLY != 0:
		return failf(ErrRefused, "%s is on a read-only file system; remount it, or choose another destination", dir)
	case slices.Contains(kernelFilesystems, uint32(filesystem.Type)):
		return failf(ErrRefused, "%s is on one of the kernel's own file systems, which take no files; exclude it, or choose another destination", dir)
	}
	if err := checkFlags(dir); err != nil {
		return err
	}
	if err := unix.Faccessat(unix.AT_FDCWD, dir, unix.W_OK|unix.X_OK, unix.AT_EACCESS); errors.Is(err, unix.EACCES) {
		return pathError("write in", dir, err)
	}
	return nil
}

func checkMovable(path string) error {
	if isMountPoint(path) {
		return failf(ErrRefused, "cannot replace %s: it is a mount point; unmount it, or install to what is mounted there", path)
	}
	return checkFlags(path)
}

func checkFlags(path string) error {
	switch set, _ := attributesOf(path); {
	case set&unix.STATX_ATTR_IMMUTABLE != 0:
		return failf(ErrRefused, "%s is immutable; lift that with chattr -i", path)
	case set&unix.STATX_ATTR_APPEND != 0:
		return failf(ErrRefused, "%s is append-only; lift that with chattr -a", path)
	}
	return nil
}

// attributesOf returns statx's attributes, and the mask of those that it could tell.
func attributesOf(path string) (set, known uint64) {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, 0, &stat) != nil {
		return 0, 0
	}
	return stat.Attributes, stat.Attributes_mask
}

// isMountPoint errs towards false: a rename then meets the mount, and is undone.
func isMountPoint(path string) bool {
	if set, known := attributesOf(path); known&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return set&unix.STATX_ATTR_MOUNT_ROOT != 0
	}
	// Kernels before 5.8 do not say. The library would follow a link.
	if stat, _ := lstat(path); stat == nil || shallow(stat).Kind == Symlink {
		return false
	}
	mounted, _ := mountinfo.Mounted(path)
	return mounted
}

// mayGiveTo reports whether this process can make a file with that owner.
func mayGiveTo(uid, gid int) bool {
	if uid == os.Geteuid() && gid == os.Getegid() {
		return true
	}
	var held [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0])
	if err != nil || held[0].Effective&(1<<unix.CAP_CHOWN) != 0 {
		return true
	}
	groups, err := os.Getgroups()
	return err != nil || uid == os.Geteuid() && slices.Contains(groups, gid)
}

// room is what one filesystem has left.
type room struct{ bytes, inodes int64 }

// checkRoom refuses the new files only where they are sure not to fit.
func (d *draft) checkRoom() error {
	byDevice, byDir := map[uint64]*room{}, map[string]*room{}
	for i := range d.steps {
		s := &d.steps[i]
		if !s.makes() {
			continue
		}
		dir := filepath.Dir(d.steps[s.Top].Path)
		left, known := byDir[dir]
		if !known {
			left = d.roomIn(dir, byDevice)
			byDir[dir] = left
		}
		if left == nil {
			continue
		}
		left.bytes -= s.New.Size
		left.inodes--
		if left.bytes < 0 || left.inodes < 0 {
			return fmt.Errorf("%w; the new files need room beside the old ones", pathError("write", s.Path, unix.ENOSPC))
		}
	}
	return nil
}

// roomIn returns nil where a file may take less than its size, since the
// filesystem compresses it or shares its blocks with the cache.
func (d *draft) roomIn(dir string, byDevice map[uint64]*room) *room {
	var filesystem unix.Statfs_t
	var here, cache unix.Stat_t
	if errors.Join(unix.Statfs(dir, &filesystem), unix.Stat(dir, &here), unix.Stat(d.in.stateDir, &cache)) != nil {
		return nil
	}
	kind := uint32(filesystem.Type)
	literal := kind == unix.EXT4_SUPER_MAGIC || kind == unix.TMPFS_MAGIC || kind == unix.XFS_SUPER_MAGIC && here.Dev != cache.Dev
	unlimited := filesystem.Blocks == 0 || filesystem.Files == 0
	if !literal || unlimited {
		return nil
	}
	if byDevice[here.Dev] == nil {
		byDevice[here.Dev] = &room{bytes: int64(filesystem.Bfree) * filesystem.Bsize, inodes: int64(filesystem.Ffree)}
	}
	return byDevice[here.Dev]
}
