package disk

import (
	"path/filepath"
	"runtime"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// statsPerShare is how many paths it takes to be worth a thread.
const statsPerShare = 256

// LstatEach is Lstat for many paths, of which it skips an empty one. It calls
// path from several goroutines, and visit in order. A stat is good until visit returns.
func LstatEach(count int, path func(i int) string, visit func(i int, stat *unix.Stat_t) error) error {
	round := make([]statResult, min(count, statsPerShare*runtime.GOMAXPROCS(0)))
	for first := 0; first < count; first += len(round) {
		results := round[:min(len(round), count-first)]
		var shares errgroup.Group
		for start := 0; start < len(results); start += statsPerShare {
			shares.Go(func() error {
				return lstatShare(results[start:min(start+statsPerShare, len(results))], first+start, path)
			})
		}
		if err := shares.Wait(); err != nil {
			return err
		}
		for i := range results {
			if result := &results[i]; !result.skipped {
				if err := visit(first+i, result.found); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

type statResult struct {
	skipped bool
	// found usually points to stat.
	found *unix.Stat_t
	stat  unix.Stat_t
}

// lstatShare opens a directory once for the paths that follow each other in it.
func lstatShare(results []statResult, first int, path func(i int) string) (err error) {
	var opened string
	dir := -1
	defer func() { _ = unix.Close(dir) }()
	for i := range results {
		result := &results[i]
		parent, name := filepath.Split(path(first + i))
		if result.skipped = name == ""; result.skipped {
			continue
		}
		if parent != opened {
			_ = unix.Close(dir)
			dir, _ = openDir(parent)
			opened = parent
		}
		if result.found = &result.stat; unix.Fstatat(dir, name, result.found, unix.AT_SYMLINK_NOFOLLOW) != nil {
			if result.found, err = Lstat(parent + name); err != nil {
				return err
			}
		}
	}
	return nil
}
