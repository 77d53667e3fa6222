// Package filelock locks files against other goroutines and processes. A lock
// belongs to the open file, costs no write, and ends with its process.
package filelock

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Whole waits for the exclusive lock on a file or a folder. Closing the
// returned file releases it.
func Whole(ctx context.Context, path string) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return holding(ctx, file, func() error {
		return control(file, func(fd uintptr) error { return unix.Flock(int(fd), unix.LOCK_EX) })
	})
}

// IsFree reports whether path exists, and nobody holds its Whole lock. It only
// peeks, and cannot make another peek fail.
func IsFree(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return control(file, func(fd uintptr) error { return unix.Flock(int(fd), unix.LOCK_SH|unix.LOCK_NB) }) == nil
}

// Bytes is a file that stays empty, each byte of which is a lock. Since locking
// creates nothing, it works on a full disk.
type Bytes struct{ file *os.File }

// OpenBytes creates the file if it is missing. The locks of two Bytes exclude
// each other; those of one do not.
func OpenBytes(path string) (*Bytes, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	return &Bytes{file}, nil
}

// AwaitByte opens the file, and waits for the exclusive lock on one byte.
func AwaitByte(ctx context.Context, path string, offset int64) (*Bytes, error) {
	locks, err := OpenBytes(path)
	if err != nil {
		return nil, err
	}
	if _, err := holding(ctx, locks.file, func() error { return locks.set(unix.F_OFD_SETLKW, unix.F_WRLCK, offset) }); err != nil {
		return nil, err
	}
	return locks, nil
}

// TryLock takes a byte exclusively, and reports false if someone else holds it.
func (b *Bytes) TryLock(offset int64) (bool, error) {
	err := b.set(unix.F_OFD_SETLK, unix.F_WRLCK, offset)
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return false, nil
	}
	return err == nil, err
}

// Share waits until nobody holds the byte exclusively, and then keeps anyone from doing so.
func (b *Bytes) Share(offset int64) error { return b.ShareRange(offset, 1) }

// ShareRange is Share for many bytes, with a single lock.
func (b *Bytes) ShareRange(offset, length int64) error {
	return control(b.file, func(fd uintptr) error {
		return unix.FcntlFlock(fd, unix.F_OFD_SETLKW, &unix.Flock_t{Type: unix.F_RDLCK, Start: offset, Len: length})
	})
}

// Unlock releases one byte.
func (b *Bytes) Unlock(offset int64) error { return b.set(unix.F_OFD_SETLK, unix.F_UNLCK, offset) }

// Close releases them all.
func (b *Bytes) Close() error { return b.file.Close() }

func (b *Bytes) set(command int, kind int16, offset int64) error {
	return control(b.file, func(fd uintptr) error {
		return unix.FcntlFlock(fd, command, &unix.Flock_t{Type: kind, Start: offset, Len: 1})
	})
}

// holding returns the file once lock has succeeded, and closes it otherwise.
func holding(ctx context.Context, file *os.File, lock func() error) (*os.File, error) {
	locked := make(chan error, 1)
	go func() { locked <- lock() }()
	select {
	case err := <-locked:
		if err != nil {
			_ = file.Close()
			return nil, err
		}
		return file, nil
	case <-ctx.Done():
		// The system call cannot be interrupted; it ends with the holder's work.
		go func() {
			<-locked
			_ = file.Close()
		}()
		return nil, ctx.Err()
	}
}

func control(file *os.File, call func(fd uintptr) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		if closed := raw.Control(func(fd uintptr) { err = call(fd) }); closed != nil {
			err = closed
		}
	}
	if err != nil {
		return fmt.Errorf("cannot lock %s: %w", file.Name(), err)
	}
	return nil
}
