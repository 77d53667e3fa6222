package cache

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"path/filepath"

	"saltbridge/saltbridge/filelock"
)

// A name is locked by one byte of the file "locks". A lockSpace is a range of that file.
type lockSpace int64

const (
	spaceSize = 1 << 60

	// fileSpace is shared by users of a cached file, exclusive to evict it.
	fileSpace lockSpace = 0
	// scratchSpace is shared by a scratch directory's owner, exclusive to sweep it.
	scratchSpace lockSpace = spaceSize
	// workSpace is exclusive to read a layer or to write a table entry.
	workSpace lockSpace = 2 * spaceSize
)

func (space lockSpace) offset(name string) int64 {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return int64(space) + int64(hash.Sum64()%spaceSize)
}

func (c *Cache) locksPath() string { return filepath.Join(c.Dir, "locks") }

func (c *Cache) openLocks() (*filelock.Bytes, error) { return filelock.OpenBytes(c.locksPath()) }

// ifUnused calls action while nobody uses the name, and says whether it did.
func ifUnused(locks *filelock.Bytes, space lockSpace, name string, action func() error) (bool, error) {
	if locked, err := locks.TryLock(space.offset(name)); !locked {
		return false, err
	}
	return true, errors.Join(action(), locks.Unlock(space.offset(name)))
}

// Exclusively calls action while no other goroutine or process works on name.
func (c *Cache) Exclusively(ctx context.Context, name string, action func() error) error {
	lock, err := filelock.AwaitByte(ctx, c.locksPath(), workSpace.offset(name))
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("another call was still working on it: %w", err)
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	return action()
}
