package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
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

func (t *Tree) missing() (missing []*image.Entry) {
	files, sums := t.files()
	for _, i := range t.image.store.cache.Missing(sums) {
		missing = append(missing, files[i])
	}
	return missing
}

// Fetch makes sure that the cache holds every file, and keeps them there until
// Close. It may download, so call it only when there is something to install,
// and before taking a lock.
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
	for _, i := range missing {
		if err := t.unpack(ctx, *files[i]); err != nil {
			return t.failure(err)
		}
	}
	missing = slices.DeleteFunc(missing, func(i int) bool { return t.image.store.cache.HasFile(sums[i]) })
	if len(missing) == 0 {
		return nil
	}
	if _, err := t.read(ctx, true); err != nil {
		if cache.WasStaged(t.path) {
			err = fmt.Errorf("%w; its staged copy of %s is damaged or has left the cache, so stage it again",
				err, path.Join(t.Source, files[missing[0]].Path))
		}
		return t.failure(err)
	}
	if missing := t.missing(); len(missing) > 0 {
		return t.failure(image.Errorf(image.ErrCorrupt, "%s no longer has the SHA-256 %s that it had in the same image before",
			missing[0].Path, missing[0].SHA256))
	}
	return nil
}

// Open returns a file's verified content, after Fetch. The caller copies it
// without hashing and closes it. It must not be linked or changed.
func (t *Tree) Open(entry image.Entry) (*os.File, error) {
	file, err := t.image.store.cache.OpenFile(entry.SHA256)
	if err != nil {
		return nil, t.failure(err)
	}
	return file, nil
}

// Content is Open for an installer, which hashes a small file, and may ask
// again for one that it has taken.
func (t *Tree) Content(ctx context.Context, entry image.Entry) (io.ReadCloser, error) {
	if entry.Size > hashedUpTo {
		if err := t.unpack(ctx, entry); err != nil {
			return nil, t.failure(err)
		}
		return t.Open(entry)
	}
	file, err := t.image.store.cache.OpenUnchecked(entry.SHA256)
	if err != nil {
		return nil, t.failure(err)
	}
	return file, nil
}

// hashedUpTo is the size up to which hashing a file is quicker than reading its stamp.
const hashedUpTo = 4 << 10

// Offer is install.Offer, after Fetch. See cache.Lease.GiveAway.
func (t *Tree) Offer(entry *image.Entry, take func(path string) (bool, error)) (bool, error) {
	t.leasing.Lock()
	defer t.leasing.Unlock()
	return t.lease.GiveAway(entry.SHA256, func(path string) (bool, error) {
		if slices.ContainsFunc(t.Entries, func(e image.Entry) bool { return e.SHA256 == entry.SHA256 && e.Path != entry.Path }) {
			return false, nil // its twin needs it too
		}
		return take(path)
	})
}

// unpack brings back a file that the cache has given away, and does nothing about another.
func (t *Tree) unpack(ctx context.Context, entry image.Entry) error {
	if !cache.MayBePacked(entry.Size) {
		return nil
	}
	layer, isPacked := t.image.store.cache.Packed(entry.SHA256)
	if !isPacked {
		return nil
	}
	t.leasing.Lock()
	defer t.leasing.Unlock()
	// Without the layer, the file is simply missing.
	if err := layers.Unpack(ctx, layer, entry, t.options()); !errors.Is(err, layers.ErrNotCached) {
		return err
	}
	return nil
}

// Staged reports whether the selection has been staged, and every file is still
// in the cache, be it packed. A dry run may fill the cache, so that alone would
// make its prediction come out false.
func (t *Tree) Staged() bool {
	return cache.WasStaged(t.path) && !slices.ContainsFunc(t.missing(), func(entry *image.Entry) bool {
		_, isPacked := t.image.store.cache.Packed(entry.SHA256)
		return !isPacked
	})
}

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
