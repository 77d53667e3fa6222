package guard

import (
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
)

// CheckLength refuses a path that programs could not open.
func CheckLength(path string) error {
	if len(path) >= unix.PathMax {
		return fault.Refused.Errorf("the path %.200s… is too long: it has %d bytes, and Linux allows %d; "+
			"exclude it, or choose a shorter destination",
			path, len(path), unix.PathMax-1)
	}
	for name := range strings.SplitSeq(path, "/") {
		if len(name) > unix.NAME_MAX {
			return fault.Refused.Errorf("the name %.80s… is too long: it has %d bytes, and Linux allows %d; "+
				"exclude it, or choose another destination",
				name, len(name), unix.NAME_MAX)
		}
	}
	return nil
}

// kernelFilesystems show the kernel's own state, and take no files.
var kernelFilesystems = []uint32{
	unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC,
	unix.DEVPTS_SUPER_MAGIC, unix.DEBUGFS_MAGIC, unix.TRACEFS_MAGIC, unix.SECURITYFS_MAGIC, unix.BPF_FS_MAGIC,
}

// CheckWritable refuses a directory whose entries cannot be changed.
func CheckWritable(dir string) error {
	var filesystem unix.Statfs_t
	if err := unix.Statfs(dir, &filesystem); err != nil {
		return disk.IgnoreAbsent(disk.PathError("inspect", dir, err))
	}
	switch {
	case filesystem.Flags&unix.ST_RDONLY != 0:
		return fault.Refused.Errorf("%s is on a read-only file system; remount it, or choose another destination", dir)
	case slices.Contains(kernelFilesystems, uint32(filesystem.Type)):
		return fault.Refused.Errorf("%s is on one of the kernel's own file systems, which take no files; "+
			"exclude it, or choose another destination", dir)
	}
	if err := checkFlags(dir); err != nil {
		return err
	}
	if err := unix.Faccessat(unix.AT_FDCWD, dir, unix.W_OK|unix.X_OK, unix.AT_EACCESS); errors.Is(err, unix.EACCES) {
		return disk.PathError("write in", dir, err)
	}
	return nil
}

// CheckMovable refuses a path that cannot be renamed or removed.
func CheckMovable(path string) error {
	if disk.IsMountPoint(path) {
		return fault.Refused.Errorf("cannot replace %s: it is a mount point; "+
			"unmount it, or install to what is mounted there", path)
	}
	return checkFlags(path)
}

func checkFlags(path string) error {
	switch set, _ := disk.AttributesOf(path); {
	case set&unix.STATX_ATTR_IMMUTABLE != 0:
		return fault.Refused.Errorf("%s is immutable; lift that with chattr -i", path)
	case set&unix.STATX_ATTR_APPEND != 0:
		return fault.Refused.Errorf("%s is append-only; lift that with chattr -a", path)
	}
	return nil
}

// MayGiveTo reports whether this process can make a file with that owner.
func MayGiveTo(uid, gid int) bool {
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
