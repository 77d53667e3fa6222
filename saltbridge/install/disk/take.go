package disk

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// inheritsProject is FS_PROJINHERIT_FL: a directory's files count towards its project's quota.
const inheritsProject = 0x20000000

// TakeInstead moves the file at from over a new and empty one, which saves
// writing its content a second time. It reports false, and changes nothing,
// unless the result is just what writing would have given.
func (d *Writer) TakeInstead(empty *os.File, from string) (bool, error) {
	offered, err := os.Open(from)
	if err != nil {
		return false, nil //nolint:nilerr // The copy meets the same error, and words it.
	}
	defer offered.Close()
	if !canStandIn(offered, empty) {
		return false, nil
	}
	// Another mount, quota or encryption policy refuses the rename.
	if d.doAt("move a file to", empty.Name(), func(dir int, name string) error {
		return unix.Renameat(unix.AT_FDCWD, from, dir, name)
	}) != nil {
		return false, nil //nolint:nilerr // A copy may still work.
	}
	return true, d.doAt("set the time of", empty.Name(), func(dir int, name string) error {
		return unix.UtimesNanoAt(dir, name, nil, unix.AT_SYMLINK_NOFOLLOW)
	})
}

// canStandIn compares what a file inherits from the directory in which it is
// made: flags, and attributes such as an SELinux label or an ACL. It knows that
// list for ext4 alone. XFS and Btrfs share a copy's blocks anyway.
func canStandIn(offered, empty *os.File) bool {
	var filesystem unix.Statfs_t
	var stat unix.Stat_t
	offeredFlags, offeredErr := flagsOf(offered)
	emptyFlags, emptyErr := flagsOf(empty)
	if errors.Join(offeredErr, emptyErr, unix.Fstatfs(int(empty.Fd()), &filesystem), unix.Fstat(int(offered.Fd()), &stat)) != nil {
		return false
	}
	return uint32(filesystem.Type) == unix.EXT4_SUPER_MAGIC && stat.Nlink == 1 && offeredFlags == emptyFlags &&
		!hasAttributes(offered) && !hasAttributes(empty) && !mayHaveProject(filepath.Dir(offered.Name()))
}

func flagsOf(file *os.File) (uint32, error) {
	return unix.IoctlGetUint32(int(file.Fd()), unix.FS_IOC_GETFLAGS)
}

func hasAttributes(file *os.File) bool {
	size, err := unix.Flistxattr(int(file.Fd()), nil)
	return size != 0 || err != nil
}

func mayHaveProject(path string) bool {
	dir, err := os.Open(path)
	if err != nil {
		return true
	}
	defer dir.Close()
	flags, err := flagsOf(dir)
	return flags&inheritsProject != 0 || err != nil
}
