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

// stampPath takes a file's SHA-256, or the name of a layer.
func (c *Cache) stampPath(name string) string { return c.Path(FilesDir, name+stampSuffix) }

// Stamp changes whenever the file does.
func Stamp(info fs.FileInfo) string {
	stat := info.Sys().(*syscall.Stat_t)
	return stampOf(stat.Ino, stat.Size, stat.Ctim.Nano())
}

func stampOf(inode uint64, size, changed int64) string {
	return fmt.Sprintf("%d:%d:%d", inode, size, changed)
}

func (c *Cache) writeStamp(name string, info fs.FileInfo) error {
	return replaceLink(Stamp(info), c.stampPath(name))
}

// syncAndStamp vouches for a file whose content was just checked.
func (c *Cache) syncAndStamp(file *os.File, name string) error {
	info, err := file.Stat()
	if err := errors.Join(err, file.Sync()); err != nil {
		return err
	}
	return c.writeStamp(name, info)
}

func replaceLink(target, path string) error {
	_ = os.Remove(path)
	// Whoever wins a race has checked the content too.
	if err := os.Symlink(target, path); !errors.Is(err, fs.ErrExist) {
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
	fd, err := c.OpenUnchecked(sum)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), c.Path(FilesDir, sum))
	if err := c.checkFile(file, sum, sum); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// OpenUnchecked is OpenFile for a caller that hashes what it reads.
func (c *Cache) OpenUnchecked(sum string) (Descriptor, error) {
	path := c.Dir + "/" + FilesDir + "/" + sum
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return Descriptor(fd), nil
}

// Descriptor reads a cached file. For a small one, an os.File would double the cost.
type Descriptor int

func (d Descriptor) Read(p []byte) (int, error) {
	n, err := unix.Read(int(d), p)
	if n == 0 && len(p) > 0 {
		return 0, io.EOF
	}
	return max(n, 0), os.NewSyscallError("read", err)
}

// Close must be called once.
func (d Descriptor) Close() error { return unix.Close(int(d)) }

func (c *Cache) checkFile(file *os.File, name, sum string) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if stamp, _ := os.Readlink(c.stampPath(name)); stamp == Stamp(info) {
		return nil
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, io.NewSectionReader(file, 0, info.Size())); err != nil {
		return err
	}
	if actual := hex.EncodeToString(hash.Sum(nil)); actual != sum {
		return image.Errorf(image.ErrCorrupt, "the cached file %s was changed: its SHA-256 is %s", file.Name(), actual)
	}
	// Whoever copied it here may not have synced it.
	if err := file.Sync(); err != nil {
		return err
	}
	_ = c.writeStamp(name, info) // without it, the file is only hashed again
	return nil
}

// Touch marks something in the cache as used. Failure only makes it go sooner.
func Touch(path string) { touchAt(unix.AT_FDCWD, path) }

func touchAt(dir int, path string) {
	now := unix.NsecToTimespec(time.Now().UnixNano())
	_ = unix.UtimesNanoAt(dir, path, []unix.Timespec{now, now}, unix.AT_SYMLINK_NOFOLLOW)
}
