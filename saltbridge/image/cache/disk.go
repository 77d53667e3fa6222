package cache

import (
	"errors"
	"fmt"
	"math"
	"os"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// writebackStep is how much is written before the disk is set to work on it.
	writebackStep = 4 << 20
	// syncStep is how much is written before the disk is asked to make it durable.
	syncStep = 16 << 20
)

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

// eagerWriter writes a large file that will be synced. It starts writeback as it
// goes, and now and then syncs in the background, since a disk keeps what it was
// sent in a cache of its own. The final sync then finds little left to wait for.
type eagerWriter struct {
	file *os.File
	size int64
	// Each of these is an offset up to which that has been done, or begun.
	allocated, written, started, synced int64
	syncs                               errgroup.Group
}

func newEagerWriter(file *os.File, size int64) *eagerWriter {
	w := &eagerWriter{file: file, size: size}
	w.syncs.SetLimit(1)
	return w
}

func (w *eagerWriter) Write(p []byte) (int, error) {
	// Blocks that are taken in bulk cost a fifth less CPU. The size is only a claim, so it goes in steps.
	if w.written >= w.allocated && w.size-w.allocated >= writebackStep {
		_ = unix.Fallocate(int(w.file.Fd()), unix.FALLOC_FL_KEEP_SIZE, w.allocated, writebackStep) // the write reports errors
		w.allocated += writebackStep
	}
	n, err := w.file.Write(p)
	if w.written += int64(n); w.written-w.started >= writebackStep {
		_ = unix.SyncFileRange(int(w.file.Fd()), w.started, w.written-w.started, unix.SYNC_FILE_RANGE_WRITE) // the sync reports errors
		w.started = w.written
	}
	if w.written-w.synced >= syncStep && w.syncs.TryGo(w.file.Sync) {
		w.synced = w.written
	}
	return n, err
}

// wait must be heeded: Linux reports a failed write to one sync only.
func (w *eagerWriter) wait() error { return w.syncs.Wait() }
