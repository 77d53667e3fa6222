// Package cache keeps layers, files and what was derived from them in one
// directory, within a limit. What a call holds under a Lease is never evicted.
package cache

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"

	"saltbridge/saltbridge/durable"
)

// format is the version of everything below the cache's directory, and of the
// rules by which its records were derived.
const format = 1

const formatFile = "format.json"

// The directories in the cache.
const (
	TableDir   = "table"   // reference and platform to digest; bounded by count
	TreesDir   = "trees"   // outcomes of selections; bounded by count
	BlobsDir   = "blobs"   // layers as downloaded
	IndexesDir = "indexes" // what each layer lists, and its files' sums
	FilesDir   = "files"   // content by SHA-256
	ScratchDir = "tmp"
)

// Cache is one directory, which several processes may share. It is safe for
// concurrent use.
type Cache struct {
	Dir string
	// Limit is how many bytes stay once no call needs them.
	Limit int64
	// Log hears of trouble that fails no call.
	Log *slog.Logger
	// Recover sees the scratch directory of a process that died, before it is removed.
	Recover func(scratch string) error

	// overLimit is set while files in use keep the cache past its limit.
	overLimit atomic.Bool
}

// Prepare makes the directories, and clears what killed processes left in them.
func (c *Cache) Prepare() error {
	sound, err := c.checkFormat()
	if err != nil {
		return err
	}
	for _, dir := range []string{TableDir, TreesDir, BlobsDir, IndexesDir, FilesDir, ScratchDir} {
		if err := os.MkdirAll(filepath.Join(c.Dir, dir), 0o700); err != nil {
			return err
		}
	}
	if _, err := c.sweep(false); err != nil || sound {
		return err
	}
	if err := c.WriteFile(filepath.Join(c.Dir, formatFile), fmt.Appendf(nil, "{\"format\": %d}\n", format)); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(c.Dir))
}

// checkFormat refuses a newer format. A file that is missing or damaged is not
// sound, and can be written again: every record is checked when it is read.
func (c *Cache) checkFormat() (sound bool, err error) {
	path := filepath.Join(c.Dir, formatFile)
	var stored struct{ Format int }
	err = durable.ReadJSON(path, format, &stored)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case errors.Is(err, durable.ErrDamaged), err == nil && stored.Format < 1:
		c.Log.Warn("replacing a damaged file; nothing is lost", "path", path)
		return false, nil
	}
	return err == nil, err
}

// Path names something in one of the cache's directories.
func (c *Cache) Path(dir, name string) string { return filepath.Join(c.Dir, dir, name) }
