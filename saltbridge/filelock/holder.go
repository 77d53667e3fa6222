package filelock

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// A process that holds a lock for as long as it lives can be watched through it.

// IsHeld reports whether someone has the lock that Whole takes.
func IsHeld(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return errors.Is(control(file, func(fd uintptr) error { return unix.Flock(int(fd), unix.LOCK_SH|unix.LOCK_NB) }), unix.EWOULDBLOCK)
}

// AwaitRelease returns when nobody has that lock on the file, which it closes.
func AwaitRelease(ctx context.Context, file *os.File) error {
	_, err := holding(ctx, file, func() error {
		return control(file, func(fd uintptr) error { return unix.Flock(int(fd), unix.LOCK_SH) })
	})
	if err != nil {
		return err
	}
	return file.Close()
}
