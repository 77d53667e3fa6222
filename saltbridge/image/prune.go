package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// layerHandicap makes layers go before files used around the same time: a
// layer is larger, and only a step on the way to its files.
const layerHandicap = 24 * time.Hour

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
}

// CacheLimit is how many bytes the cache keeps.
func (s *Store) CacheLimit() int64 { return s.cacheLimit }

// Prune removes from the cache of the store in dir, least recently used first.
// It leaves the table and the outcomes of selections alone. Unlike Open, it
// needs no free space and no sources.
func Prune(ctx context.Context, dir string, options PruneOptions) (pruned Pruned, err error) {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return pruned, nil
	}
	store := &Store{dir: dir, log: slog.New(slog.DiscardHandler)}
	if _, err = store.checkFormat(); err == nil {
		pruned, err = store.prune(ctx, options)
	}
	if err != nil {
		return pruned, fmt.Errorf("cannot prune the image cache in %s: %w", dir, err)
	}
	return pruned, nil
}

func (s *Store) prune(ctx context.Context, options PruneOptions) (pruned Pruned, err error) {
	if pruned, err = s.sweep(options.DryRun); err != nil {
		return pruned, err
	}
	items, err := s.listCache()
	if err != nil {
		return pruned, err
	}
	locks, err := s.newLocker()
	if err != nil {
		return pruned, err
	}
	defer locks.close()
	for _, item := range items {
		pruned.Left += item.size
	}
	if options.Keep > 0 && pruned.Left <= options.Keep {
		return pruned, nil
	}
	if err := s.sortForEviction(items); err != nil {
		return pruned, err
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
		// Only files are ever pinned: whoever reads a layer has it open.
		unused, err := locks.ifUnused(fileSpace, item.name, func() error {
			if options.DryRun {
				return nil
			}
			return s.evict(item)
		})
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

func (s *Store) evict(item cached) error {
	if item.dir == filesDir {
		if err := os.RemoveAll(s.stampPath(item.name)); err != nil {
			return err
		}
	}
	return os.RemoveAll(s.path(item.dir, item.name))
}

// list takes a directory that somebody deleted as empty.
func (s *Store) list(dir string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

func (s *Store) listCache() ([]cached, error) {
	var items []cached
	for _, dir := range []string{blobsDir, indexesDir, filesDir} {
		entries, err := s.list(dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if strings.HasSuffix(entry.Name(), stampSuffix) {
				continue
			}
			info, err := entry.Info()
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if err != nil {
				return nil, err
			}
			item := cached{dir: dir, name: entry.Name(), size: info.Size(), used: info.ModTime()}
			if stamp, err := os.Lstat(s.stampPath(item.name)); err == nil {
				item.used = stamp.ModTime()
			}
			items = append(items, item)
		}
	}
	return items, nil
}

// sortForEviction puts what was used least recently first, and staged files
// after all else.
func (s *Store) sortForEviction(items []cached) error {
	staged, err := s.stagedFiles()
	if err != nil {
		return err
	}
	for i := range items {
		item := &items[i]
		if item.staged = staged[item.name]; item.staged.After(item.used) {
			item.used = item.staged
		}
	}
	rank := func(item cached) time.Time {
		if item.dir == blobsDir {
			return item.used.Add(-layerHandicap)
		}
		return item.used
	}
	slices.SortFunc(items, func(a, b cached) int { return cmp.Or(a.staged.Compare(b.staged), rank(a).Compare(rank(b))) })
	return nil
}

// trim brings the cache back within its limit.
func (s *Store) trim() {
	pruned, err := s.prune(context.Background(), PruneOptions{Keep: s.cacheLimit})
	if err != nil {
		s.log.Warn("the cache may be past its limit", "error", err)
	}
	s.overLimit.Store(pruned.Left > s.cacheLimit)
}

// sweep removes the scratch directories of processes that died.
func (s *Store) sweep(dryRun bool) (swept Pruned, err error) {
	entries, err := s.list(scratchDir)
	if err != nil || len(entries) == 0 {
		return swept, err
	}
	locks, err := s.newLocker()
	if err != nil {
		return swept, err
	}
	defer locks.close()
	for _, entry := range entries {
		dir := s.path(scratchDir, entry.Name())
		if _, err := locks.ifUnused(scratchSpace, entry.Name(), func() error {
			files, _ := os.ReadDir(dir) // only to count
			for _, file := range files {
				if info, err := file.Info(); err == nil {
					swept.Items, swept.Freed = swept.Items+1, swept.Freed+info.Size()
				}
			}
			if dryRun {
				return nil
			}
			if err := s.adoptIntent(dir); err != nil {
				s.log.Warn("an interrupted call's tag is not recorded", "error", err)
			}
			return os.RemoveAll(dir)
		}); err != nil {
			return swept, err
		}
	}
	return swept, nil
}
