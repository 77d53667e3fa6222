package cache

import (
	"os"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// leastShare is how many files it takes to be worth a thread.
const leastShare = 256

// Missing returns the indexes of the SHA-256s whose files the cache lacks or has
// damaged. One that it holds packed is not missing.
func (c *Cache) Missing(sums []string) []int {
	return slices.DeleteFunc(c.checkFiles(sums, false), func(i int) bool { return c.hasPacked(sums[i]) })
}

// UseFiles pins the files of a listing and marks them as used, and is otherwise Missing.
func (l *Lease) UseFiles(listing string, sums []string) (missing []int, err error) {
	if err := l.Pin(sums...); err != nil {
		return nil, err
	}
	// One mark serves all staged files. Marking each of many small ones gives the
	// disk as much to write as installing them.
	for _, i := range l.cache.checkFiles(sums, !useStaged(listing)) {
		if isPacked, err := l.usePacked(sums[i]); err != nil {
			return nil, err
		} else if !isPacked {
			missing = append(missing, i)
		}
	}
	return missing, nil
}

// Distrust has the files hashed again before their next use.
func (c *Cache) Distrust(sums []string) {
	for _, sum := range sums {
		_ = os.Remove(c.stampPath(sum)) // one that stays is found wrong again
	}
}

// checkFiles is HasFile for many. With small files, that is much of an install's time.
func (c *Cache) checkFiles(sums []string, touch bool) (missing []int) {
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
	for i := range present {
		if !present[i] {
			missing = append(missing, i)
		}
	}
	return missing
}

func matchesStamp(dir int, sum string) bool {
	var stat unix.Stat_t
	var stamp [64]byte
	size, err := unix.Readlinkat(dir, sum+stampSuffix, stamp[:])
	return err == nil && unix.Fstatat(dir, sum, &stat, 0) == nil &&
		string(stamp[:size]) == stampOf(stat.Ino, stat.Size, stat.Ctim.Nano())
}
