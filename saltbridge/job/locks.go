package job

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"time"

	"saltbridge/saltbridge/filelock"
	"saltbridge/saltbridge/wait"
)

// otherProcessPoll is how often a lock that another process holds is tried:
// the kernel's blocking call cannot be canceled.
const otherProcessPoll = 20 * time.Millisecond

// locks are named and host-wide. Within the process, waiters queue in order of
// arrival. Between processes, each name is one byte of a shared file, so that
// locking creates nothing and the kernel frees what a dead process held.
type locks struct {
	file *filelock.Bytes

	mu     sync.Mutex // guards queues and each queue's users
	queues map[string]*queue
}

type queue struct {
	turn  chan struct{}
	users int
}

func openLocks(path string) (*locks, error) {
	file, err := filelock.OpenBytes(path)
	if err != nil {
		return nil, err
	}
	return &locks{file: file, queues: map[string]*queue{}}, nil
}

// acquire takes all the names, in sorted order so that two jobs cannot
// deadlock. It calls waiting with a name that is not free at once.
func (l *locks) acquire(ctx context.Context, names []string, waiting func(name string)) (release func(), err error) {
	var held []func()
	release = func() {
		for _, unlock := range held {
			unlock()
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		unlock, err := l.try(name)
		if unlock == nil && err == nil {
			waiting(name)
			unlock, err = l.take(ctx, name)
		}
		if unlock == nil {
			release()
			if err == nil {
				err = ctx.Err()
			}
			return nil, fmt.Errorf("cannot get %s, which another job is using: %w", name, err)
		}
		held = append(held, unlock)
	}
	return release, nil
}

// try returns nil when the name is held.
func (l *locks) try(name string) (unlock func(), err error) {
	ended, end := context.WithCancel(context.Background())
	end()
	return l.take(ended, name)
}

// take returns nil when ctx ends first. It takes a free name even then.
func (l *locks) take(ctx context.Context, name string) (unlock func(), err error) {
	q := l.join(name)
	select {
	case q.turn <- struct{}{}:
	default:
		select {
		case q.turn <- struct{}{}:
		case <-ctx.Done():
			l.leave(name, q)
			return nil, nil
		}
	}
	unlock = func() {
		_ = l.file.Unlock(offsetOf(name)) // fails only once the file is closed, which unlocks
		<-q.turn
		l.leave(name, q)
	}
	var taken bool
	wait.Every(otherProcessPoll).Poll(ctx, func() bool {
		taken, err = l.file.TryLock(offsetOf(name))
		return taken || err != nil
	})
	if !taken {
		unlock()
		return nil, err
	}
	return unlock, nil
}

func offsetOf(name string) int64 {
	hash := sha256.Sum256([]byte(name))
	return int64(binary.BigEndian.Uint64(hash[:]) >> 2)
}

func (l *locks) join(name string) *queue {
	l.mu.Lock()
	defer l.mu.Unlock()
	q := l.queues[name]
	if q == nil {
		q = &queue{turn: make(chan struct{}, 1)}
		l.queues[name] = q
	}
	q.users++
	return q
}

func (l *locks) leave(name string, q *queue) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if q.users--; q.users == 0 {
		delete(l.queues, name)
	}
}

func (l *locks) allFree(names []string) bool {
	for _, name := range names {
		unlock, _ := l.try(name) // a lock that cannot be tried counts as held
		if unlock == nil {
			return false
		}
		unlock()
	}
	return true
}

// A job is alive while its lock is held.
func jobLock(id string) string { return "job:" + id }

func reportLock(key string) string { return "report:" + key }
