package store

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
	"saltbridge/saltbridge/image/layers"
)

// Tree is a listing with access to its content. Only Open, Content and Offer
// may be called from several goroutines at once.
type Tree struct {
	image.Listing

	image     *Image
	selection image.Selection
	lease     *cache.Lease
	// leasing gives the lease to one goroutine at a time.
	leasing sync.Mutex
	// path is where the listing is kept.
	path string
}

// files returns the entries that have content, and its SHA-256s.
func (t *Tree) files() (files []*image.Entry, sums []string) {
	for i := range t.Entries {
		if entry := &t.Entries[i]; entry.Type == image.File {
			files, sums = append(files, entry), append(sums, entry.SHA256)
		}
	}
	return files, sums
}

func (t *Tree) missing() *image.Entry {
	files, sums := t.files()
	if missing := t.image.store.cache.Missing(sums); len(missing) > 0 {
		return files[missing[0]]
	}
	return nil
}

// Fetch makes sure that the cache holds every file, be it packed, and keeps them
// there until Close. It may download, so call it only when there is something to
// install, and before taking a lock.
func (t *Tree) Fetch(ctx context.Context) error {
	if err := t.fetch(ctx); err != nil {
		return err
	}
	if err := t.noteIntent(); err != nil {
		return t.failure(err)
	}
	return nil
}

func (t *Tree) fetch(ctx context.Context) error {
	files, sums := t.files()
	missing, err := t.lease.UseFiles(t.path, sums)
	if err != nil {
		return t.failure(err)
	}
	if len(missing) == 0 {
		return nil
	}
	return t.readAgain(ctx, *files[missing[0]])
}

// readAgain gets all that the cache lacks, of which lost is a part.
func (t *Tree) readAgain(ctx context.Context, lost image.Entry) error {
	if _, err := t.read(ctx, true); err != nil {
		if cache.WasStaged(t.path) {
			err = fmt.Errorf("%w; its staged copy of %s is damaged or has left the cache, so stage it again",
				err, path.Join(t.Source, lost.Path))
		}
		return t.failure(err)
	}
	if entry := t.missing(); entry != nil {
		return t.failure(image.Errorf(image.ErrCorrupt, "%s no longer has the SHA-256 %s that it had in the same image before",
			entry.Path, entry.SHA256))
	}
	return nil
}

// Staged reports whether the selection has been staged, and every file is still
// in the cache. A dry run may fill the cache, so that alone would make its
// prediction come out false.
func (t *Tree) Staged() bool { return cache.WasStaged(t.path) && t.missing() == nil }

// MarkStaged notes that the trees, whose files are in the cache, are staged as
// of now. Their files are then the last to be evicted.
func (s *Store) MarkStaged(trees []*Tree) error {
	listings := make([]string, len(trees))
	for i, tree := range trees {
		listings[i] = tree.path
	}
	if err := s.cache.MarkStaged(listings); err != nil {
		return fmt.Errorf("cannot mark the files as staged: %w", err)
	}
	return nil
}

// Close lets the cache evict the files.
func (t *Tree) Close() { t.lease.Release() }

// read makes the selection from the image itself. Without content, files whose
// sums are known already are not read.
func (t *Tree) read(ctx context.Context, withContent bool) (listing *image.Listing, err error) {
	err = t.withContent(ctx, func(content *image.Content, options layers.Options) (err error) {
		options.WithContent = withContent
		listing, err = layers.Select(ctx, content, t.selection, options)
		return err
	})
	return listing, err
}

func (t *Tree) options() layers.Options {
	t.image.mutex.Lock()
	defer t.image.mutex.Unlock()
	return layers.Options{
		Cache:    t.image.store.cache,
		Lease:    t.lease,
		Limits:   t.image.store.limits,
		Query:    t.image.request.Query,
		Expected: slices.Clone(t.image.expected),
	}
}

func (t *Tree) withContent(ctx context.Context, read func(*image.Content, layers.Options) error) error {
	return t.image.withContent(ctx, func(content *image.Content) error {
		if err := (image.Identity{Digest: t.image.Digest, ID: t.image.ID, Layers: content.Layers}).Validate(); err != nil {
			return err
		}
		return read(content, t.options())
	})
}

func (t *Tree) failure(err error) error {
	err = t.image.forgetMisread(err)
	if errors.Is(err, image.ErrNoPath) {
		err = t.image.Explain(err)
	}
	if t.selection.Whole {
		return fmt.Errorf("cannot read %s: %w", t.image.Reference, err)
	}
	return fmt.Errorf("cannot read %s from %s: %w", strings.Join(t.selection.Sources, " or "), t.image.Reference, err)
}
