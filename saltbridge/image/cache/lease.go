package cache

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strconv"

	"saltbridge/saltbridge/filelock"
)

// The kernel searches a file's locks one by one, so past this many pins a
// lease takes the whole cache with a single lock.
const maxPins = 1024

// Lease is one call's use of the cache: the files it pins against eviction,
// and a scratch directory. It touches the disk only once it is used, and
// belongs to one goroutine.
type Lease struct {
	cache   *Cache
	locks   *filelock.Bytes
	pins    int
	scratch string
	serial  int
	// grew says that the cache may now be past its limit.
	grew bool
}

// NewLease starts a call's use of the cache.
func (c *Cache) NewLease() *Lease { return &Lease{cache: c} }

// NoteGrowth has Release bring the cache back within its limit.
func (l *Lease) NoteGrowth() { l.grew = true }

func (l *Lease) openLocks() (_ *filelock.Bytes, err error) {
	if l.locks == nil {
		l.locks, err = l.cache.openLocks()
	}
	return l.locks, err
}

// Pin keeps the files with those SHA-256s from eviction.
func (l *Lease) Pin(sums ...string) error {
	if len(sums) == 0 || l.pins >= maxPins {
		return nil
	}
	locks, err := l.openLocks()
	if err != nil {
		return err
	}
	if l.pins += len(sums); l.pins >= maxPins {
		return locks.ShareRange(int64(fileSpace), spaceSize)
	}
	for _, sum := range sums {
		if err := locks.Share(fileSpace.offset(sum)); err != nil {
			return err
		}
	}
	return nil
}

// ScratchDir is a directory that goes with the lease.
func (l *Lease) ScratchDir() (string, error) {
	if l.scratch != "" {
		return l.scratch, nil
	}
	locks, err := l.openLocks()
	if err != nil {
		return "", err
	}
	name := rand.Text()
	if err := locks.Share(scratchSpace.offset(name)); err != nil {
		return "", err
	}
	if err := os.Mkdir(l.cache.Path(ScratchDir, name), 0o700); err != nil {
		return "", err
	}
	l.scratch = l.cache.Path(ScratchDir, name)
	return l.scratch, nil
}

// CreateTemp makes a file that goes with the lease unless it is renamed.
func (l *Lease) CreateTemp() (*os.File, error) {
	dir, err := l.ScratchDir()
	if err != nil {
		return nil, err
	}
	l.serial++
	return os.OpenFile(filepath.Join(dir, strconv.Itoa(l.serial)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

// Release drops the pins and the scratch directory, and evicts what is past the limit.
func (l *Lease) Release() {
	trim := l.locks != nil && (l.grew || l.cache.overLimit.Load())
	l.close()
	if trim {
		l.cache.trim()
	}
}

func (l *Lease) close() {
	if l.locks == nil {
		return
	}
	if l.scratch != "" {
		_ = os.RemoveAll(l.scratch) // or else the next sweep does
	}
	_ = l.locks.Close()
	*l = Lease{cache: l.cache}
}
