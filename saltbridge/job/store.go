package job

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/op"
)

// The folders of the store. Each entry is named by a job's id, except in
// unreportedDir and begunDir. Only the holder of a job's lock writes its record.
const (
	openDir       = "open"
	finishedDir   = "finished"
	aliasDir      = "aliases" // links from the id of a request to the job it joined
	keptDir       = "kept"
	unreportedDir = "unreported"
	begunDir      = "begun"
)

// keptBytes bounds the history's logs. The newest job's are kept whatever their size.
const keptBytes = 1 << 30

type store struct{ dir string }

func (s store) path(folder, id string) string { return filepath.Join(s.dir, folder, id) }

func (s store) read(folder, id string) (*record, error) {
	var r record
	switch err := durable.ReadJSON(s.path(folder, id), recordFormat, &r); {
	case errors.Is(err, durable.ErrDamaged), err == nil && r.ID == "":
		return s.damaged(folder, id), nil
	case err != nil:
		return nil, err
	}
	if folder == finishedDir && r.Outcome == nil {
		r.Outcome = new(Failure(op.ErrInterrupted))
	}
	return &r, nil
}

// damaged stands in for a record that cannot be read. It has an outcome, so it
// is filed and leaves the history like any other.
func (s store) damaged(folder, id string) *record {
	path := s.path(folder, id)
	r := &record{ID: id, Outcome: new(Failure(op.Errorf(op.Corrupt,
		"the job's record %s is damaged, so its result is lost; check what it was to change, "+
			"remove any container or pod that it left, and repeat the call with a new id", path)))}
	if info, err := os.Lstat(path); err == nil {
		r.Started, r.Finished = info.ModTime(), info.ModTime()
	}
	return r
}

// isDamaged reports whether the record came from store.damaged.
func (r *record) isDamaged() bool { return r.Function == "" }

// find returns nil for an unknown job.
func (s store) find(id string) (*record, error) {
	// A job may finish between two looks, and one that is sent again after
	// being undone is open while its old record is still there.
	for _, folder := range []string{openDir, finishedDir} {
		if r, err := s.read(folder, id); !errors.Is(err, fs.ErrNotExist) {
			return r, err
		}
	}
	return nil, nil
}

// finish stores the outcome in place and then moves it, so that no crash
// leaves a job both open and finished.
func (s store) finish(r *record) error {
	if err := writeJSON(s.path(openDir, r.ID), r); err != nil {
		return err
	}
	return s.file(r.ID)
}

// file needs no sync: a record with an outcome is finished wherever it is.
func (s store) file(id string) error {
	return os.Rename(s.path(openDir, id), s.path(finishedDir, id))
}

func (s store) alias(id, target string) error {
	path := s.path(aliasDir, id)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Symlink(target, path); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(path))
}

// resolve follows an alias.
func (s store) resolve(id string) string {
	if target, err := os.Readlink(s.path(aliasDir, id)); err == nil {
		return target
	}
	return id
}

// ids lists a folder without its temporary files.
func (s store) ids(folder string) []string {
	entries, _ := os.ReadDir(s.path(folder, "")) // made by Open; unreadable is as good as empty
	var ids []string
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			ids = append(ids, entry.Name())
		}
	}
	return ids
}

func (s store) newestFirst() []string { return s.writtenSince(time.Time{}) }

// writtenSince lists, newest first, the finished jobs that may have ended since then.
func (s store) writtenSince(since time.Time) []string {
	ids, finished := s.ids(finishedDir), map[string]time.Time{}
	for _, id := range ids {
		if info, err := os.Lstat(s.path(finishedDir, id)); err == nil {
			finished[id] = info.ModTime()
		}
	}
	// A file's time may be in whole seconds.
	ids = slices.DeleteFunc(ids, func(id string) bool { return finished[id].Add(2 * time.Second).Before(since) })
	slices.SortFunc(ids, func(a, b string) int { return finished[b].Compare(finished[a]) })
	return ids
}

// trim drops the oldest jobs, and what belongs to no job. It calls leaving while
// a job's record can still be read.
func (s store) trim(limit int, running func(id string) bool, leaving func(id string) error) error {
	var errs []error
	var size int64
	for i, id := range s.newestFirst() {
		if i >= limit {
			errs = append(errs, leaving(id), os.RemoveAll(s.path(finishedDir, id)))
			continue
		}
		if size += sizeOf(s.path(keptDir, id)); i > 0 && size > keptBytes && !running(id) {
			errs = append(errs, os.RemoveAll(s.path(keptDir, id)))
		}
	}
	for _, folder := range []string{aliasDir, keptDir} {
		for _, id := range s.ids(folder) {
			// A job that ends between two looks has its record by the last.
			if owner := s.resolve(id); !s.has(finishedDir, owner) && !running(owner) && !s.hasRecord(owner) {
				errs = append(errs, os.RemoveAll(s.path(folder, id)))
			}
		}
	}
	return errors.Join(errs...)
}

// hasRecord looks where a record is first before where it goes.
func (s store) hasRecord(id string) bool { return s.has(openDir, id) || s.has(finishedDir, id) }

func (s store) has(folder, id string) bool {
	_, err := os.Lstat(s.path(folder, id))
	return !errors.Is(err, fs.ErrNotExist)
}

func sizeOf(dir string) (size int64) {
	entries, _ := os.ReadDir(dir) // most jobs keep nothing
	for _, entry := range entries {
		if entry.IsDir() {
			size += sizeOf(filepath.Join(dir, entry.Name()))
		} else if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
	}
	return size
}

// sweep removes the temporary files of writers that died. A temporary file is
// named after its record, and is in use only while that record's lock is held.
func (s store) sweep(folder string, lockName func(id string) string, locks *locks) {
	entries, _ := os.ReadDir(s.path(folder, "")) // as in ids
	for _, entry := range entries {
		name, temporary := strings.CutPrefix(entry.Name(), ".")
		if !temporary {
			continue
		}
		// The random suffix is digits, and so may the id's own end be.
		var names []string
		for end := len(strings.TrimRight(name, "0123456789")); end < len(name); end++ {
			names = append(names, lockName(name[:end]))
		}
		if locks.allFree(names) {
			_ = os.Remove(s.path(folder, entry.Name())) // the next sweep tries again
		}
	}
}
