package cache

import (
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// leastShare is how many files it takes to be worth a thread.
const leastShare = 256

// FirstMissing returns the index of the first SHA-256 whose file the cache
// lacks or has damaged, or -1.
func (c *Cache) FirstMissing(sums []string) int { return c.checkFiles(sums, false) }

// UseFiles pins the files and marks them as used, and is otherwise FirstMissing.
func (l *Lease) UseFiles(sums []string) (firstMissing int, err error) {
	for _, sum := range sums {
		if err := l.Pin(sum); err != nil {
			return 0, err
		}
	}
	return l.cache.checkFiles(sums, true), nil
}

// checkFiles is HasFile for many. With small files, that is much of an install's time.
func (c *Cache) checkFiles(sums []string, touch bool) (firstMissing int) {
	present := make([]bool, len(sums))
	share := max(leastShare, 1+len(sums)/runtime.GOMAXPROCS(0))
	var workers sync.WaitGroup
	for start := 0; start < len(sums); start += share {
		workers.Go(func() {
			dir, err := unix.Open(c.Path(FilesDir, ""), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
			if err != nil {
				return
			}
			defer unix.Close(dir)
			for i := start; i < min(start+share, len(sums)); i++ {
				present[i] = matchesStamp(dir, sums[i]) || c.HasFile(sums[i])
				if touch {
					touchAt(dir, sums[i]+stampSuffix)
				}
			}
		})
	}
	workers.Wait()
	return slices.Index(present, false)
}

func matchesStamp(dir int, sum string) bool {
	var stat unix.Stat_t
	var stamp [64]byte
	size, err := unix.Readlinkat(dir, sum+stampSuffix, stamp[:])
	return err == nil && unix.Fstatat(dir, sum, &stat, 0) == nil &&
		string(stamp[:size]) == stampOf(stat.Ino, stat.Size, stat.Ctim.Nano())
}
