package journal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync/atomic"

	"saltbridge/saltbridge/install/disk"

	"golang.org/x/sys/unix"
)

// syncGroup is how many files a worker writes before it syncs them, so that
// one commit of the filesystem's journal serves them all.
const syncGroup = 32

// Stage records the intent, then makes every new inode under a temporary name.
// It needs no lock. The sync of many small files goes on until Commit needs it.
func (t *Transaction) Stage(ctx context.Context, progress func(done, total int64)) error {
	if err := t.disk.WriteRecord(t.path(intentFile), &t.Intent); err != nil {
		return err
	}
	if err := t.disk.Sync(t.path(intentFile), t.path(""), t.store.path(pendingDir)); err != nil {
		return err
	}
	batch := t.disk.NewBatch(len(t.steps), t.Dirs...)
	t.staging = batch
	var files, dirs []int
	for i := range t.steps {
		s, err := &t.steps[i], ctx.Err()
		switch {
		case err != nil || !s.Makes():
		case s.New.Is(disk.File):
			files = append(files, i)
		case s.New.Is(disk.Dir):
			dirs = append(dirs, i)
			err = t.disk.Mkdir(t.stagedPath(i))
		default:
			err = t.disk.Symlink(t.stagedPath(i), s.New)
		}
		if err != nil {
			return t.wrapStepError(i, err)
		}
	}
	if err := t.stageFiles(ctx, batch, files, progress); err != nil {
		return err
	}
	// A new tree stays private until all that it holds is complete.
	inner := slices.DeleteFunc(slices.Clone(dirs), func(i int) bool { return t.steps[i].Top == i })
	tops := slices.DeleteFunc(dirs, func(i int) bool { return t.steps[i].Top != i })
	for _, group := range [][]int{inner, tops} {
		err := t.disk.Each(len(group), func(n int) error {
			return t.wrapStepError(group[n], batch.SetAttributesAt(t.stagedPath(group[n]), t.steps[group[n]].New))
		})
		if err != nil {
			return err
		}
	}
	batch.StartSync()
	return t.stampStaged()
}

// sourceError is a failure to get a file's content, for which the destination is not to blame.
type sourceError struct{ error }

func (e sourceError) Unwrap() error { return e.error }

// wrapStepError names the path that the user knows, in place of a temporary one.
func (t *Transaction) wrapStepError(i int, err error) error {
	var errno unix.Errno
	if errors.As(err, &errno) && !disk.IsAbsent(err) && !errors.As(err, &sourceError{}) {
		return disk.PathError("write", t.steps[i].Path, err)
	}
	if err != nil {
		return fmt.Errorf("cannot prepare %s: %w", t.steps[i].Path, err)
	}
	return nil
}

func (t *Transaction) stampStaged() error {
	path := func(i int) string {
		if !t.steps[i].Makes() {
			return ""
		}
		return t.stagedPath(i)
	}
	return disk.LstatEach(len(t.steps), path, func(i int, stat *unix.Stat_t) error {
		if stat == nil {
			return disk.PathError("find", t.stagedPath(i), unix.ENOENT)
		}
		t.steps[i].Staged = disk.StampOf(stat)
		return nil
	})
}

func (t *Transaction) stageFiles(ctx context.Context, batch *disk.Batch, files []int, progress func(done, total int64)) error {
	var total int64
	for _, i := range files {
		total += t.steps[i].New.Size
	}
	var done atomic.Int64
	copied := func(n int64) {
		if progress != nil {
			progress(done.Add(n), total)
		}
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var first atomic.Pointer[error]
	pool, groupSize := *t.disk, syncGroup
	if batch.IsWhole() {
		// No worker waits for a sync, so more would only contend for the same directory.
		pool.Workers, groupSize = min(pool.Workers, runtime.GOMAXPROCS(0)), 4*syncGroup
	}
	groups := slices.Collect(slices.Chunk(files, min(groupSize, 1+len(files)/t.disk.Workers)))
	_ = pool.Each(len(groups), func(n int) error {
		if err := t.stageGroup(ctx, batch, groups[n], copied); err != nil {
			first.CompareAndSwap(nil, &err)
			fail(err)
		}
		return nil
	})
	if err := first.Load(); err != nil {
		return *err
	}
	return nil
}

func (t *Transaction) stageGroup(ctx context.Context, batch *disk.Batch, group []int, copied func(int64)) error {
	var written []*os.File
	defer func() {
		for _, file := range written {
			_ = file.Close()
		}
	}()
	for _, i := range group {
		if ctx.Err() != nil {
			return t.wrapStepError(i, ctx.Err())
		}
		file, err := t.writeStaged(ctx, i, copied)
		if file != nil {
			written = append(written, file)
		}
		if err == nil {
			err = t.disk.SetAttributes(file, t.steps[i].New)
		}
		if err != nil {
			return t.wrapStepError(i, err)
		}
		if !batch.IsWhole() {
			disk.StartWriting(file)
			continue
		}
		written = nil
		if err := file.Close(); err != nil {
			return t.wrapStepError(i, err)
		}
	}
	for n, file := range written {
		if err := t.disk.SyncFile(file); err != nil {
			return t.wrapStepError(group[n], err)
		}
	}
	return nil
}

// writeStaged may return a file to close along with an error.
func (t *Transaction) writeStaged(ctx context.Context, i int, copied func(int64)) (*os.File, error) {
	s, path := &t.steps[i], t.stagedPath(i)
	if s.Kept != "" && t.disk.Link(s.Kept, path) == nil {
		copied(s.New.Size)
		return disk.Open(path, unix.O_RDONLY)
	}
	file, err := t.disk.Create(path)
	if err != nil {
		return nil, err
	}
	if s.Offer != nil {
		taken, err := s.Offer(ctx, func(offered string) (bool, error) { return t.disk.TakeInstead(file, offered) })
		if err != nil {
			return file, sourceError{err}
		}
		if taken {
			_ = file.Close() // nothing was written to it
			copied(s.New.Size)
			return disk.Open(path, unix.O_RDONLY)
		}
	}
	source, err := s.Open(ctx)
	if err != nil {
		return file, sourceError{err}
	}
	defer source.Close()
	return file, t.disk.Fill(ctx, file, source, s.New, copied)
}
