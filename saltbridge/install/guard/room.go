package guard

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Room counts new files against what their filesystems have left.
type Room struct {
	cacheDir string
	byDevice map[uint64]*space
	byDir    map[string]*space
}

// space is what one filesystem has left.
type space struct{ bytes, inodes int64 }

// NewRoom is for files that are copied from cacheDir.
func NewRoom(cacheDir string) *Room {
	return &Room{cacheDir: cacheDir, byDevice: map[uint64]*space{}, byDir: map[string]*space{}}
}

// Take counts one file in an existing directory, and reports false if it is sure not to fit.
func (r *Room) Take(dir string, size int64) bool {
	left, known := r.byDir[dir]
	if !known {
		left = r.measure(dir)
		r.byDir[dir] = left
	}
	if left == nil {
		return true
	}
	left.bytes -= size
	left.inodes--
	return left.bytes >= 0 && left.inodes >= 0
}

// measure returns nil where a file may take less than its size, since the
// filesystem compresses it or shares its blocks with the cache.
func (r *Room) measure(dir string) *space {
	var filesystem unix.Statfs_t
	var here, cache unix.Stat_t
	if errors.Join(unix.Statfs(dir, &filesystem), unix.Stat(dir, &here), unix.Stat(r.cacheDir, &cache)) != nil {
		return nil
	}
	kind := uint32(filesystem.Type)
	literal := kind == unix.EXT4_SUPER_MAGIC || kind == unix.TMPFS_MAGIC || kind == unix.XFS_SUPER_MAGIC && here.Dev != cache.Dev
	unlimited := filesystem.Blocks == 0 || filesystem.Files == 0
	if !literal || unlimited {
		return nil
	}
	if r.byDevice[here.Dev] == nil {
		r.byDevice[here.Dev] = &space{bytes: int64(filesystem.Bfree) * filesystem.Bsize, inodes: int64(filesystem.Ffree)}
	}
	return r.byDevice[here.Dev]
}
