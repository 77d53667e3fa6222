package store

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
	"saltbridge/saltbridge/image/layers"
)

// Open returns a file's verified content, after Fetch. The caller copies it
// without hashing and closes it. It must not be linked or changed.
func (t *Tree) Open(ctx context.Context, entry image.Entry) (*os.File, error) {
	if err := t.unpack(ctx, entry); err != nil {
		return nil, err
	}
	file, err := t.image.store.cache.OpenFile(entry.SHA256)
	if err != nil {
		return nil, t.failure(err)
	}
	return file, nil
}

// hashedUpTo is the size up to which an installer hashes a file anyway.
const hashedUpTo = 32 << 10

// Content is Open for an installer, which hashes whatever is no *os.File.
func (t *Tree) Content(ctx context.Context, entry image.Entry) (io.ReadCloser, error) {
	if entry.Size > hashedUpTo {
		return t.Open(ctx, entry)
	}
	file, err := t.image.store.cache.OpenUnchecked(entry.SHA256)
	if err != nil {
		return nil, t.failure(err)
	}
	return file, nil
}

// Distrust is for content that proved damaged. The next Fetch hashes it, and so replaces it.
func (t *Tree) Distrust() {
	_, sums := t.files()
	t.image.store.cache.Distrust(sums)
}

// Offer is install.Offer, after Fetch. See cache.Lease.GiveAway.
func (t *Tree) Offer(ctx context.Context, entry image.Entry, take func(path string) (bool, error)) (bool, error) {
	if err := t.unpack(ctx, entry); err != nil {
		return false, err
	}
	t.leasing.Lock()
	defer t.leasing.Unlock()
	return t.lease.GiveAway(entry.SHA256, func(path string) (bool, error) {
		if slices.ContainsFunc(t.Entries, func(e image.Entry) bool { return e.SHA256 == entry.SHA256 && e.Path != entry.Path }) {
			return false, nil // its twin needs it too
		}
		return take(path)
	})
}

// Unpack readies all files for an install, after Fetch.
func (t *Tree) Unpack(ctx context.Context) error {
	for _, entry := range t.Entries {
		if err := t.unpack(ctx, entry); err != nil {
			return err
		}
	}
	return nil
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
	err := layers.Unpack(ctx, layer, entry, t.options())
	if errors.Is(err, layers.ErrNotCached) {
		// The layer matched its stamp, but not its digest, and has been dropped.
		return t.readAgain(ctx, entry)
	}
	if err != nil {
		return t.failure(err)
	}
	return nil
}
