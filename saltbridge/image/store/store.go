// Package store says which image a reference means on this host, and reads
// files out of it exactly as a running container would see them.
//
// Store.Resolve finds the image, Image.Select lists files, and Tree.Fetch and
// Tree.Open give their content. The first two read no layer and write nothing
// when they have been asked the same before.
package store

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
)

// Options configure a Store.
type Options struct {
	// Dir is the store's own directory. Several processes may share it.
	Dir string
	// CacheLimit is in bytes.
	CacheLimit int64
	Sources    image.Sources
	// Log, if set, hears of trouble that fails no call.
	Log *slog.Logger
}

// Store is the table of references and the cache. It is safe for concurrent use.
type Store struct {
	cache   *cache.Cache
	sources image.Sources
	limits  image.Limits
}

func makeStore(options Options) *Store {
	s := &Store{sources: options.Sources, limits: image.DefaultLimits}
	s.cache = &cache.Cache{
		Dir:     options.Dir,
		Limit:   options.CacheLimit,
		Log:     cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		Recover: s.adoptIntent,
	}
	return s
}

// Open prepares the directory, and clears what killed processes left in it.
func Open(options Options) (*Store, error) {
	s := makeStore(options)
	if err := s.Prepare(); err != nil {
		return nil, err
	}
	return s, nil
}

// Prepare does again what Open did, in case the directory was deleted since.
func (s *Store) Prepare() error {
	if err := s.cache.Prepare(); err != nil {
		return fmt.Errorf("cannot open the image cache in %s: %w", s.cache.Dir, err)
	}
	return nil
}

// CacheLimit is how many bytes the cache keeps.
func (s *Store) CacheLimit() int64 { return s.cache.Limit }

// Prune removes from the cache of the store in dir, least recently used first.
// It leaves the table and the outcomes of selections alone. Unlike Open, it
// needs no free space and no sources.
func Prune(ctx context.Context, dir string, options cache.PruneOptions) (cache.Pruned, error) {
	pruned, err := makeStore(Options{Dir: dir}).cache.Prune(ctx, options)
	if err != nil {
		return pruned, fmt.Errorf("cannot prune the image cache in %s: %w", dir, err)
	}
	return pruned, nil
}
