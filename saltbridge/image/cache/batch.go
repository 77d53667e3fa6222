package cache

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/image"
)

// Past syncEachUpTo files, one sync of the filesystem is the cheaper way.
const syncEachUpTo = 256

// Batch holds files that enter the cache only if their source proves sound.
type batch struct {
	lease *Lease
	// temps maps a sum to a file in the scratch directory.
	temps  map[string]string
	buffer []byte
}

// NewBatch starts a batch, which the caller discards in the end.
func (l *Lease) NewBatch() *batch { return &batch{lease: l, temps: map[string]string{}} }

// Add copies and hashes one file, and returns its sum.
func (b *batch) Add(content io.Reader, size int64) (string, error) {
	file, err := b.lease.CreateTemp()
	if err != nil {
		return "", err
	}
	sum, err := b.copyAndHash(file, content, size)
	if err = errors.Join(err, file.Close()); err != nil || b.temps[sum] != "" {
		return sum, errors.Join(err, os.Remove(file.Name()))
	}
	b.temps[sum] = file.Name()
	return sum, nil
}

func (b *batch) copyAndHash(file *os.File, content io.Reader, size int64) (string, error) {
	if err := checkRoom(file, size); err != nil {
		return "", err
	}
	if b.buffer == nil {
		b.buffer = make([]byte, 256<<10)
	}
	hash, writer := sha256.New(), newEagerWriter(file, size)
	written, err := io.CopyBuffer(io.MultiWriter(hash, writer), content, b.buffer)
	err = cmp.Or(err, writer.wait())
	if err == nil && written != size {
		err = image.Errorf(image.ErrCorrupt, "got %d bytes of a file, want %d", written, size)
	}
	return hex.EncodeToString(hash.Sum(nil)), err
}

// Commit moves the files into the cache, durably, and pins them.
func (b *batch) Commit(ctx context.Context) error {
	c := b.lease.cache
	if err := b.lease.Pin(slices.Collect(maps.Keys(b.temps))...); err != nil {
		return err
	}
	for sum, temp := range b.temps {
		if c.HasFile(sum) {
			Touch(c.stampPath(sum))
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
		if err := os.Rename(temp, c.Path(FilesDir, sum)); err != nil {
			return err
		}
		delete(b.temps, sum)
		info, err := os.Stat(c.Path(FilesDir, sum))
		if err != nil {
			return err
		}
		if err := c.writeStamp(sum, info); err != nil {
			return err
		}
	}
	return durable.Sync(filepath.Join(c.Dir, FilesDir))
}

func (b *batch) sync() error {
	if len(b.temps) > syncEachUpTo {
		dir, err := os.Open(b.lease.scratch)
		if err != nil {
			return err
		}
		defer dir.Close()
		return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
	}
	for _, temp := range b.temps {
		if err := durable.Sync(temp); err != nil {
			return err
		}
	}
	return nil
}

// Discard frees the disk at once, for the sake of another attempt.
func (b *batch) Discard() {
	for _, temp := range b.temps {
		_ = os.Remove(temp) // or else it goes with the lease
	}
}
