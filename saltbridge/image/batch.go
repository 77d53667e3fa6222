package image

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"saltbridge/saltbridge/durable"
)

const (
	// writebackStep is how much is written before the disk is set to work on it.
	writebackStep = 4 << 20
	// Past syncEachUpTo files, one sync of the filesystem is the cheaper way.
	syncEachUpTo = 256
)

// batch holds files that enter the cache only if their source proves sound.
type batch struct {
	lease *lease
	// temps maps a sum to a file in the scratch directory.
	temps map[string]string
}

// add copies and hashes one file, and returns its sum.
func (b *batch) add(content io.Reader, size int64) (string, error) {
	file, err := b.lease.createTemp()
	if err != nil {
		return "", err
	}
	sum, err := copyAndHash(file, content, size)
	if err = errors.Join(err, file.Close()); err != nil || b.temps[sum] != "" {
		return sum, errors.Join(err, os.Remove(file.Name()))
	}
	if b.temps == nil {
		b.temps = map[string]string{}
	}
	b.temps[sum] = file.Name()
	return sum, nil
}

func copyAndHash(file *os.File, content io.Reader, size int64) (string, error) {
	if err := checkRoom(file, size); err != nil {
		return "", err
	}
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	hash := sha256.New()
	written, err := io.CopyBuffer(io.MultiWriter(hash, &eagerWriter{file: file}), content, buffer[:])
	if err == nil && written != size {
		err = Errorf(ErrCorrupt, "got %d bytes of a file, want %d", written, size)
	}
	return hex.EncodeToString(hash.Sum(nil)), err
}

// checkRoom refuses a large file at once, rather than fill the host's disk first.
func checkRoom(file *os.File, size int64) error {
	if size < writebackStep {
		return nil
	}
	if free := freeBytes(file); size > free {
		return fmt.Errorf("the cache needs %d bytes for a file, and its disk has %d: %w", size, free, unix.ENOSPC)
	}
	return nil
}

// freeBytes takes a filesystem that does not tell its size as endless.
func freeBytes(file *os.File) int64 {
	var stat unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &stat) != nil || stat.Blocks == 0 {
		return math.MaxInt64
	}
	return int64(min(stat.Bfree*uint64(stat.Bsize), math.MaxInt64))
}

// commit moves the files into the cache, durably, and pins them.
func (b *batch) commit(ctx context.Context) error {
	store := b.lease.store
	for sum, temp := range b.temps {
		if err := b.lease.pin(sum); err != nil {
			return err
		}
		if store.hasFile(sum) {
			touch(store.stampPath(sum))
			delete(b.temps, sum)
			_ = os.Remove(temp) // or else it goes with the lease
		}
	}
	if len(b.temps) == 0 {
		return nil
	}
	if err := b.sync(); err != nil {
		return err
	}
	b.lease.grew = true
	for sum, temp := range b.temps {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := os.Rename(temp, store.path(filesDir, sum)); err != nil {
			return err
		}
		delete(b.temps, sum)
		info, err := os.Stat(store.path(filesDir, sum))
		if err != nil {
			return err
		}
		if err := store.writeStamp(sum, info); err != nil {
			return err
		}
	}
	return durable.Sync(filepath.Join(store.dir, filesDir))
}

func (b *batch) sync() error {
	if len(b.temps) > syncEachUpTo {
		return os.NewSyscallError("syncfs", unix.Syncfs(int(b.lease.locks.file.Fd())))
	}
	for _, temp := range b.temps {
		if err := durable.Sync(temp); err != nil {
			return err
		}
	}
	return nil
}

// discard frees the disk at once, for the sake of another attempt.
func (b *batch) discard() {
	for _, temp := range b.temps {
		_ = os.Remove(temp) // or else it goes with the lease
	}
}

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
