package image

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// The kernel searches a file's locks one by one, so past this many pins a
// lease takes the whole cache with a single lock.
const maxPins = 1024

// lease is one call's use of the cache: the files it pins against eviction,
// and a scratch directory. It touches the disk only once it is used, and
// belongs to one goroutine.
type lease struct {
	store   *Store
	locks   locker
	pins    int
	scratch string
	serial  int
	// grew says that the cache may now be past its limit.
	grew bool
}

func (l *lease) locker() (locks locker, err error) {
	if l.locks.file == nil {
		l.locks, err = l.store.newLocker()
	}
	return l.locks, err
}

func (l *lease) pin(sum string) error {
	locks, err := l.locker()
	if err != nil {
		return err
	}
	switch l.pins++; {
	case l.pins < maxPins:
		return locks.share(fileSpace, sum)
	case l.pins == maxPins:
		return locks.set(unix.F_OFD_SETLKW, unix.F_RDLCK, int64(fileSpace), spaceSize)
	}
	return nil
}

// scratchDir is a directory that goes with the lease.
func (l *lease) scratchDir() (string, error) {
	if l.scratch != "" {
		return l.scratch, nil
	}
	locks, err := l.locker()
	if err != nil {
		return "", err
	}
	name := rand.Text()
	if err := locks.share(scratchSpace, name); err != nil {
		return "", err
	}
	if err := os.Mkdir(l.store.path(scratchDir, name), 0o700); err != nil {
		return "", err
	}
	l.scratch = l.store.path(scratchDir, name)
	return l.scratch, nil
}

// createTemp makes a file that goes with the lease unless it is renamed.
func (l *lease) createTemp() (*os.File, error) {
	dir, err := l.scratchDir()
	if err != nil {
		return nil, err
	}
	l.serial++
	return os.OpenFile(filepath.Join(dir, strconv.Itoa(l.serial)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

func (l *lease) release() {
	if l.locks.file == nil {
		return
	}
	if l.scratch != "" {
		_ = os.RemoveAll(l.scratch) // or else the next sweep does
	}
	l.locks.close()
	if l.grew || l.store.overLimit.Load() {
		l.store.trim()
	}
	*l = lease{store: l.store}
}
