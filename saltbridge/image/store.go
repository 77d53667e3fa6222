// Package image reads files out of container images, exactly as a running
// container would see them, and keeps them in a content-addressed cache.
//
// Store.Resolve says which image a reference means, Image.Select lists files,
// and Tree.Fetch and Tree.Open give their content. The first two read no layer
// and write nothing when they have been asked the same before.
package image

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"

	"saltbridge/saltbridge/durable"
)

// format is the version of everything below the store's directory, and of the
// rules by which its records were derived.
const format = 1

const (
	formatFile = "format.json"
	tableDir   = "table"   // reference and platform to digest; never evicted
	treesDir   = "trees"   // outcomes of selections; never evicted
	blobsDir   = "blobs"   // layers as downloaded
	indexesDir = "indexes" // what each layer lists, and its files' sums
	filesDir   = "files"   // content by SHA-256
	scratchDir = "tmp"
)

// Options configure a Store.
type Options struct {
	// Dir is the store's own directory. Several processes may share it.
	Dir string
	// CacheLimit is in bytes.
	CacheLimit int64
	Sources    Sources
	// Log, if set, hears of trouble that fails no call.
	Log *slog.Logger
}

// Store is the table of references and the cache. It is safe for concurrent use.
type Store struct {
	dir        string
	cacheLimit int64
	sources    Sources
	log        *slog.Logger
	limits     limits
	// overLimit is set while files in use keep the cache past its limit.
	overLimit atomic.Bool
}

// Open prepares the directory, and clears what killed processes left in it.
func Open(options Options) (*Store, error) {
	store := &Store{
		dir:        options.Dir,
		cacheLimit: options.CacheLimit,
		sources:    options.Sources,
		log:        cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		limits:     defaultLimits,
	}
	if err := store.Prepare(); err != nil {
		return nil, err
	}
	return store, nil
}

// Prepare does again what Open did, in case the directory was deleted since.
func (s *Store) Prepare() error {
	if err := s.prepare(); err != nil {
		return fmt.Errorf("cannot open the image cache in %s: %w", s.dir, err)
	}
	return nil
}

func (s *Store) prepare() error {
	sound, err := s.checkFormat()
	if err != nil {
		return err
	}
	for _, dir := range []string{tableDir, treesDir, blobsDir, indexesDir, filesDir, scratchDir} {
		if err := os.MkdirAll(filepath.Join(s.dir, dir), 0o700); err != nil {
			return err
		}
	}
	if _, err := s.sweep(false); err != nil || sound {
		return err
	}
	lease := &lease{store: s}
	defer lease.release()
	if err := lease.writeFile(filepath.Join(s.dir, formatFile), fmt.Appendf(nil, "{\"format\": %d}\n", format)); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(s.dir))
}

// checkFormat refuses a newer format. A file that is missing or damaged is not
// sound, and can be written again: every record is checked when it is read.
func (s *Store) checkFormat() (sound bool, err error) {
	path := filepath.Join(s.dir, formatFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	var stored struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(data, &stored) != nil || stored.Format < 1 {
		s.log.Warn("replacing a damaged file; nothing is lost", "path", path)
		return false, nil
	}
	if stored.Format > format {
		return false, fmt.Errorf("it has format %d, and this version reads up to %d; upgrade saltbridge", stored.Format, format)
	}
	return true, nil
}

func (s *Store) path(dir, name string) string { return filepath.Join(s.dir, dir, name) }
