package cache

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"saltbridge/saltbridge/image"

	"golang.org/x/sys/unix"
)

// A cached file is hashed once, then trusted while it matches its stamp. The
// stamp is the target of a symlink beside it, which is made in one step, and
// whose own time says when the file was last used.
const stampSuffix = ".stamp"

func (c *Cache) stampPath(sum string) string { return c.Path(FilesDir, sum+stampSuffix) }

// Stamp changes whenever the file does.
func Stamp(info fs.FileInfo) string {
	stat := info.Sys().(*syscall.Stat_t)
	return stampOf(stat.Ino, stat.Size, stat.Ctim.Nano())
}

func stampOf(inode uint64, size, changed int64) string {
	return fmt.Sprintf("%d:%d:%d", inode, size, changed)
}

func (c *Cache) writeStamp(sum string, info fs.FileInfo) error {
	_ = os.Remove(c.stampPath(sum))
	// Whoever wins a race has checked the content too.
	if err := os.Symlink(Stamp(info), c.stampPath(sum)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// HasFile reports whether OpenFile would succeed.
func (c *Cache) HasFile(sum string) bool {
	file, err := c.OpenFile(sum)
	if err == nil {
		_ = file.Close()
	}
	return err == nil
}

// OpenFile opens the file with that SHA-256. It hashes again only one that no
// longer matches its stamp.
func (c *Cache) OpenFile(sum string) (*os.File, error) {
	// os.Open would spend five more system calls on finding that the file cannot be polled.
	path := c.Path(FilesDir, sum)
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	file := os.NewFile(uintptr(fd), path)
	if err := c.checkFile(file, sum); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

func (c *Cache) checkFile(file *os.File, sum string) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if stamp, _ := os.Readlink(c.stampPath(sum)); stamp == Stamp(info) {
		return nil
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, io.NewSectionReader(file, 0, info.Size())); err != nil {
		return err
	}
	if actual := hex.EncodeToString(hash.Sum(nil)); actual != sum {
		return image.Errorf(image.ErrCorrupt, "the cached file %s was changed: its SHA-256 is %s", file.Name(), actual)
	}
	_ = c.writeStamp(sum, info) // without it, the file is only hashed again
	return nil
}

// Touch marks something in the cache as used. Failure only makes it go sooner.
func Touch(path string) { touchAt(unix.AT_FDCWD, path) }

func touchAt(dir int, path string) {
	now := unix.NsecToTimespec(time.Now().UnixNano())
	_ = unix.UtimesNanoAt(dir, path, []unix.Timespec{now, now}, unix.AT_SYMLINK_NOFOLLOW)
}
