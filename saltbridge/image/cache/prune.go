package cache

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"saltbridge/saltbridge/filelock"
)

// PruneOptions say what stays. The zero value removes all that is not in use.
type PruneOptions struct {
	// Keep is how many bytes may stay; what was used last stays.
	Keep int64
	// UnusedFor spares what was used more recently.
	UnusedFor time.Duration
	// DryRun only counts.
	DryRun bool
}

// Pruned says what Prune did.
type Pruned struct {
	// Items counts layers, indexes and files.
	Items int
	// Freed and Left are bytes. InUse is the part of Left that calls held on to.
	Freed, Left, InUse int64
}

type cached struct {
	dir, name string
	size      int64
	used      time.Time
	// staged is when a stage last confirmed the file, if one did.
	staged time.Time
	// standsIn is true for a layer that holds a file which was given away.
	standsIn bool
}

// Prune removes what was used least recently. It needs no free space.
func (c *Cache) Prune(ctx context.Context, options PruneOptions) (Pruned, error) {
	if _, err := os.Stat(c.Dir); errors.Is(err, fs.ErrNotExist) {
		return Pruned{}, nil
	}
	if _, err := c.checkFormat(); err != nil {
		return Pruned{}, err
	}
	return c.prune(ctx, options)
}

func (c *Cache) prune(ctx context.Context, options PruneOptions) (pruned Pruned, err error) {
	if pruned, err = c.sweep(options.DryRun); err != nil {
		return pruned, err
	}
	items, err := c.listCache()
	if err != nil {
		return pruned, err
	}
	locks, err := c.openLocks()
	if err != nil {
		return pruned, err
	}
	defer locks.Close()
	for _, item := range items {
		pruned.Left += item.size
	}
	if options.Keep > 0 && pruned.Left <= options.Keep {
		return pruned, nil
	}
	packed, err := c.packedFiles()
	if err == nil {
		err = c.sortForEviction(items, packed)
	}
	if err != nil {
		return pruned, err
	}
	if !options.DryRun {
		defer c.forgetPacked(packed)
	}
	// busy counts what is in use and not staged. It goes when its call ends, so
	// no staged file needs to make room for it.
	var busy int64
	for _, item := range items {
		staying := pruned.Left
		if !item.staged.IsZero() {
			staying -= busy
		}
		if err := ctx.Err(); err != nil || options.Keep > 0 && staying <= options.Keep {
			return pruned, err
		}
		if options.UnusedFor > 0 && time.Since(item.used) < options.UnusedFor {
			continue
		}
		unused, err := c.evictIfUnused(locks, item, options.DryRun)
		switch {
		case err != nil:
			return pruned, err
		case unused:
			pruned.Items++
			pruned.Freed += item.size
			pruned.Left -= item.size
		default:
			pruned.InUse += item.size
			if item.staged.IsZero() {
				busy += item.size
			}
		}
	}
	return pruned, nil
}

// evictIfUnused also spares a layer that was used since it was listed, since it
// may now stand in for a staged file. Reading a layer does not pin it: the reader has it open.
func (c *Cache) evictIfUnused(locks *filelock.Bytes, item cached, dryRun bool) (bool, error) {
	usedSince := false
	unused, err := ifUnused(locks, fileSpace, item.name, func() error {
		if usedSince = item.dir == BlobsDir && c.stampTime(item).After(item.used); usedSince || dryRun {
			return nil
		}
		return c.evict(item)
	})
	return unused && !usedSince, err
}

func (c *Cache) evict(item cached) error {
	if item.dir != IndexesDir {
		if err := errors.Join(os.RemoveAll(c.stampPath(item.name)), os.RemoveAll(c.packedPath(item.name))); err != nil {
			return err
		}
	}
	return os.RemoveAll(c.Path(item.dir, item.name))
}

// stampTime is when an item with a stamp was last used, and zero for another.
func (c *Cache) stampTime(item cached) time.Time {
	stamp, err := os.Lstat(c.stampPath(item.name))
	if err != nil || item.dir == IndexesDir {
		return time.Time{}
	}
	return stamp.ModTime()
}

// list takes a directory that somebody deleted as empty.
func (c *Cache) list(dir string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(filepath.Join(c.Dir, dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

func (c *Cache) listCache() ([]cached, error) {
	var items []cached
	for _, dir := range []string{BlobsDir, IndexesDir, FilesDir} {
		entries, err := c.list(dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if strings.HasSuffix(entry.Name(), stampSuffix) || strings.HasSuffix(entry.Name(), packedSuffix) {
				continue
			}
			info, err := entry.Info()
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if err != nil {
				return nil, err
			}
			item := cached{dir: dir, name: entry.Name(), size: info.Size()}
			item.used = cmp.Or(c.stampTime(item), info.ModTime())
			items = append(items, item)
		}
	}
	return items, nil
}

// trim brings the cache back within its limit.
func (c *Cache) trim() {
	pruned, err := c.prune(context.Background(), PruneOptions{Keep: c.Limit})
	if err != nil {
		c.Log.Warn("the cache may be past its limit", "error", err)
	}
	c.overLimit.Store(pruned.Left > c.Limit)
}

// sweep removes the scratch directories of processes that died.
func (c *Cache) sweep(dryRun bool) (swept Pruned, err error) {
	entries, err := c.list(ScratchDir)
	if err != nil || len(entries) == 0 {
		return swept, err
	}
	locks, err := c.openLocks()
	if err != nil {
		return swept, err
	}
	defer locks.Close()
	for _, entry := range entries {
		dir := c.Path(ScratchDir, entry.Name())
		if _, err := ifUnused(locks, scratchSpace, entry.Name(), func() error {
			files, _ := os.ReadDir(dir) // only to count
			for _, file := range files {
				if info, err := file.Info(); err == nil {
					swept.Items, swept.Freed = swept.Items+1, swept.Freed+info.Size()
				}
			}
			if dryRun {
				return nil
			}
			if err := c.Recover(dir); err != nil {
				c.Log.Warn("an interrupted call's tag is not recorded", "error", err)
			}
			return os.RemoveAll(dir)
		}); err != nil {
			return swept, err
		}
	}
	return swept, nil
}
