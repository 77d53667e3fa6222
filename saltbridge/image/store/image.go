package store

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/archive"
	"saltbridge/saltbridge/image/cache"
	"saltbridge/saltbridge/image/layers"
	"saltbridge/saltbridge/image/layout"
	"saltbridge/saltbridge/statedir"

	"github.com/opencontainers/go-digest"
)

// Image is a resolved reference. It is safe for concurrent use.
type Image struct {
	image.Identity
	Reference image.Reference
	// From is the source that resolved it, now or earlier.
	From image.Via

	store   *Store
	request image.Request
	// remembered is true when the table answered, and no source was asked.
	remembered bool
	binding    binding
	// archive is set when that is what the image stands for.
	archive *archive.Archive

	mutex    sync.Mutex
	expected []image.Selection
}

// Pinned is a reference that will always mean this image.
func (i *Image) Pinned() image.Reference { return i.Reference.Pinned(i.Digest) }

// Remember makes the tag mean this image from now on. Call it once the work
// with the image has succeeded, and never in a dry run.
func (i *Image) Remember(ctx context.Context) error {
	if i.hasRemoteChecksums() {
		return i.rememberChecksum(ctx)
	}
	if use := i.use(); use != nil {
		return i.store.enterTag(ctx, i.request.Query, *use)
	}
	return nil
}

// WouldMove reports whether Remember would change which image the tag means,
// or which hash the checksum file gives. old is empty if that was not known.
func (i *Image) WouldMove() (old digest.Digest, moves bool) {
	key, platform, use := i.Reference, i.request.Platform, i.use()
	if i.hasRemoteChecksums() {
		key, platform = i.checksumKey(), anyPlatform
	} else if use == nil {
		return "", false
	}
	known, _ := i.store.lookUp(key, platform) // Remember replaces a damaged entry
	if known == nil {
		return "", true
	}
	return known.Digest, !known.Same(i.Identity) && (use == nil || use.moves)
}

// use is nil when the table has nothing to learn from the call.
func (i *Image) use() *tagUse {
	if i.remembered && i.binding != loose || i.Reference.Transport != image.Named || i.Reference.Digest != "" {
		return nil
	}
	entry := tableEntry{Identity: i.Identity, From: i.From, Binding: firm}
	return &tagUse{tableEntry: entry, moves: !i.remembered && movesTag(i.request)}
}

// Explain adds, to an error about what the image holds, that its tag may have moved on.
func (i *Image) Explain(err error) error {
	if i.archive != nil {
		return i.explainArchive(err)
	}
	if !i.remembered || i.Reference.Digest != "" {
		return err
	}
	return knownAs(err, i.Digest)
}

// knownAs adds to an error which image the table gave for a tag.
func knownAs(err error, known digest.Digest) error {
	return fmt.Errorf("%w; this host knows the tag as %s, and pull: always looks it up again", err, known)
}

// Expect announces selections that will follow, so that one pass over a layer
// serves them all. It only saves time.
func (i *Image) Expect(selections ...image.Selection) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	for _, selection := range selections {
		if tidy, err := selection.Tidy(); err == nil {
			i.expected = append(i.expected, tidy)
		}
	}
}

// Select lists what the selection installs. The caller closes the tree.
func (i *Image) Select(ctx context.Context, selection image.Selection) (*Tree, error) {
	selection, err := selection.Tidy()
	if err != nil {
		return nil, err
	}
	tree := &Tree{image: i, selection: selection, lease: i.store.cache.NewLease()}
	tree.path = i.store.cache.Path(cache.TreesDir, cache.Key(i.Digest, i.ID, selection.Sources, selection.Include, selection.Exclude))
	statedir.NoteUse(tree.path)
	found := cache.ReadRecord[image.Listing](tree.path)
	if found == nil {
		statedir.DropUnused(filepath.Dir(tree.path), keptListings)
		if found, err = tree.read(ctx, false); err == nil {
			err = tree.lease.WriteRecord(tree.path, found)
		}
	}
	if err != nil {
		tree.Close()
		return nil, tree.failure(err)
	}
	tree.Listing = *found
	return tree, nil
}

// withContent calls read with the image from one place after another, nearest
// first, until it has an answer.
func (i *Image) withContent(ctx context.Context, read func(*image.Content) error) error {
	query := i.request.Query
	try := func(source image.Source) error {
		content, err := source.Open(ctx, query, i.Identity)
		if err != nil {
			return err
		}
		err = read(content)
		if content.Close != nil {
			err = errors.Join(err, content.Close())
		}
		return err
	}
	if len(i.Layers) > 0 {
		if err := read(layers.Cached(i.Layers...)); !errors.Is(err, layers.ErrNotCached) {
			return err
		}
	}
	if i.archive != nil {
		return i.readArchive(read)
	}
	if i.Reference.Transport != image.Named {
		return try(layout.SourceOf(i.Reference))
	}
	// A dry run may have asked the registry in a runtime's place.
	if via := i.request.Via; via != image.ViaAuto {
		if i.From != image.ViaRegistry {
			return try(i.store.runtimes(via)[0])
		}
		if i.request.Pull == image.PullNever {
			return image.Errorf(image.ErrNotHeld, "%w, and pull is never", layers.ErrNotCached)
		}
		return try(i.store.registry())
	}

	runtimes := i.store.runtimes(image.ViaAuto)
	var local failures
	for _, runtime := range runtimes {
		err := try(runtime)
		if isFinal(ctx, err) {
			return err
		}
		local.add(runtime.name, err)
	}
	if i.request.Pull == image.PullNever {
		return image.Errorf(image.ErrNotHeld, "its content is not on this host, and pull is never%s", local)
	}
	err := try(i.store.registry())
	switch {
	case isFinal(ctx, err):
		return err
	case mayPullAfter(ctx, i.request, err):
		pinned := query
		// If a signature was demanded, this is the digest that has it.
		pinned.Reference, pinned.Verify = i.Pinned(), nil
		entry, pulls := pullThrough(ctx, runtimes, pinned)
		if entry != nil {
			return try(i.store.runtimes(entry.From)[0])
		}
		return fmt.Errorf("%w%s", err, pulls)
	case errors.Is(err, image.ErrNotFound):
		return fmt.Errorf("%w%s", i.Explain(err), local)
	}
	return err
}

// isFinal reports whether another source could only give the same answer.
func isFinal(ctx context.Context, err error) bool {
	return err == nil || ctx.Err() != nil ||
		slices.ContainsFunc([]error{image.ErrNoPath, image.ErrInvalid, image.ErrLimit, syscall.ENOSPC},
			func(kind error) bool { return errors.Is(err, kind) })
}
