package cache

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// writebackStep is how much is written before the disk is set to work on it.
const writebackStep = 4 << 20

// checkRoom refuses a large file at once, rather than fill the host's disk first.
func checkRoom(file *os.File, size int64) error {
	if size < writebackStep {
		return nil
	}
	if free := FreeBytes(file); size > free {
		return fmt.Errorf("the cache needs %d bytes for a file, and its disk has %d: %w", size, free, unix.ENOSPC)
	}
	return nil
}

// FreeBytes is the room on a file's disk. It takes a filesystem that does not tell its
// size as endless.
func FreeBytes(file *os.File) int64 {
	var stat unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &stat) != nil || stat.Blocks == 0 {
		return math.MaxInt64
	}
	return int64(min(stat.Bfree*uint64(stat.Bsize), math.MaxInt64))
}

// UnnamedFile makes a temporary file in dir that no crash can leave behind.
func UnnamedFile(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, ".unnamed-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Writer writes a large file that will be synced.
func Writer(file *os.File) io.Writer { return &eagerWriter{file: file} }

// eagerWriter starts writeback as it goes, so that the final sync finds little
// left to wait for.
type eagerWriter struct {
	file             *os.File
	written, started int64
}

func (w *eagerWriter) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	if w.written += int64(n); w.written-w.started >= writebackStep {
		_ = unix.SyncFileRange(int(w.file.Fd()), w.started, w.written-w.started, unix.SYNC_FILE_RANGE_WRITE) // the sync reports errors
		w.started = w.written
	}
	return n, err
}
