package filelock

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"
)

func TestAWholeLockIsAwaitedUntilTheDeadline(t *testing.T) {
	dir := t.TempDir()
	first, err := Whole(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := Whole(ctx, dir); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("while it is held: got %v", err)
	}
	first.Close()
	second, err := Whole(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	second.Close()
}

func TestEachByteIsALock(t *testing.T) {
	path := filepath.Join(t.TempDir(), "locks")
	first, err := AwaitByte(t.Context(), path, 1)
	if err != nil {
		t.Fatal(err)
	}
	second, err := OpenBytes(path)
	if err = errors.Join(err, first.Share(2)); err != nil {
		t.Fatal(err)
	}
	defer second.Close()
	for offset, want := range map[int64]bool{1: false, 2: false, 3: true} {
		if got, err := second.TryLock(offset); got != want || err != nil {
			t.Errorf("byte %d: got %v, %v", offset, got, err)
		}
	}
	first.Close()
	if got, err := second.TryLock(1); !got || err != nil {
		t.Errorf("after Close: got %v, %v", got, err)
	}
}
