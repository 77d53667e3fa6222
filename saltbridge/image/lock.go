package image

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// locker locks names by locking one byte each of a file that stays empty. The
// locks belong to the descriptor, so they hold between goroutines as between
// processes, cost no write, and vanish with a process that is killed.
type locker struct{ file *os.File }

// A lockSpace is a range of that file.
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

func (s *Store) newLocker() (locker, error) {
	file, err := os.OpenFile(filepath.Join(s.dir, "locks"), os.O_RDWR|os.O_CREATE, 0o600)
	return locker{file}, err
}

func (l locker) close() { _ = l.file.Close() }

func (space lockSpace) offset(name string) int64 {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return int64(space) + int64(hash.Sum64()%spaceSize)
}

func (l locker) set(command int, kind int16, start, length int64) error {
	for {
		err := unix.FcntlFlock(l.file.Fd(), command, &unix.Flock_t{Type: kind, Start: start, Len: length})
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("cannot lock %s: %w", l.file.Name(), err)
		}
	}
}

// share waits only for a removal that is under way.
func (l locker) share(space lockSpace, name string) error {
	return l.set(unix.F_OFD_SETLKW, unix.F_RDLCK, space.offset(name), 1)
}

// ifUnused calls action while nobody uses the name, and says whether it did.
func (l locker) ifUnused(space lockSpace, name string, action func() error) (bool, error) {
	err := l.set(unix.F_OFD_SETLK, unix.F_WRLCK, space.offset(name), 1)
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, errors.Join(action(), l.set(unix.F_OFD_SETLK, unix.F_UNLCK, space.offset(name), 1))
}

// exclusively calls action while no other goroutine or process works on name.
func (s *Store) exclusively(ctx context.Context, name string, action func() error) error {
	locks, err := s.newLocker()
	if err != nil {
		return err
	}
	acquired := make(chan error, 1)
	go func() { acquired <- locks.set(unix.F_OFD_SETLKW, unix.F_WRLCK, workSpace.offset(name), 1) }()
	select {
	case err := <-acquired:
		defer locks.close()
		if err != nil {
			return err
		}
		return action()
	case <-ctx.Done():
		// The system call cannot be interrupted; it ends with the holder's work.
		go func() { <-acquired; locks.close() }()
		return fmt.Errorf("another call was still working on it: %w", ctx.Err())
	}
}
