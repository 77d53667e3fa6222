package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/archive"
	"saltbridge/saltbridge/image/cache"
)

// ResolveArchive is Resolve for an archive, and uses only the request's Pull,
// DryRun and callbacks. A checksum file at a URL is treated as a tag is: it is
// read once, and again only with PullAlways.
func (s *Store) ResolveArchive(ctx context.Context, request image.Request, from *archive.Archive) (*Image, error) {
	request.Reference = image.Reference{Transport: image.Published, Path: from.String()}
	resolved := &Image{Reference: request.Reference, store: s, request: s.withDefaults(request), archive: from}
	hash, err := resolved.wantedHash(ctx)
	if err == nil && !from.IsRemote() {
		hash, err = resolved.localHash(ctx, hash)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", from, resolved.Explain(err))
	}
	resolved.Identity = from.Identity(hash)
	return resolved, nil
}

// An archive is the same for all platforms.
var anyPlatform image.Platform

// archiveKey names an entry of the table about the archive.
func (i *Image) archiveKey(parts ...any) image.Reference {
	key := i.Reference
	key.Tag = cache.Key(append(parts, i.archive.Key())...)
	return key
}

func (i *Image) checksumKey() image.Reference { return i.archiveKey(i.archive.Checksums.Key()) }

func (i *Image) hasRemoteChecksums() bool {
	return i.archive != nil && i.archive.Checksums != nil && i.archive.Checksums.IsRemote()
}

// wantedHash is empty when the call gives none.
func (i *Image) wantedHash(ctx context.Context) (digest.Digest, error) {
	if i.archive.Checksums == nil {
		return i.archive.Hash, nil
	}
	if i.hasRemoteChecksums() && i.request.Pull != image.PullAlways {
		known, _ := i.store.lookUp(i.checksumKey(), anyPlatform) // the file can say it again
		if known != nil {
			i.remembered = true
			return known.Digest, nil
		}
		if i.request.Pull == image.PullNever {
			return "", image.Errorf(image.ErrNotHeld, "this host has not read %s yet, and pull is never", i.archive.Checksums)
		}
	}
	return i.archive.ReadChecksums(ctx, i.request.Progress)
}

// localHash reads a local archive only if it has changed. One whose wanted hash
// was checked before may be gone, since the cache can stand in for it.
func (i *Image) localHash(ctx context.Context, wanted digest.Digest) (digest.Digest, error) {
	known, _ := i.store.lookUp(i.archiveKey(), anyPlatform) // the file can say it again
	checked := known != nil && known.Digest == wanted
	stamp, err := i.archive.Stamp()
	switch {
	case checked && errors.Is(err, image.ErrNotFound):
		return wanted, nil
	case err != nil:
		return "", err
	case known == nil || known.Stamp != stamp || i.request.Pull == image.PullAlways:
	case checked || wanted == "":
		return known.Digest, nil
	}
	actual, err := i.archive.Sum(ctx, wanted, i.request.Progress)
	if err != nil {
		return "", err
	}
	return actual, i.store.enterHash(ctx, i.archiveKey(), actual, stamp)
}

func (s *Store) enterHash(ctx context.Context, key image.Reference, hash digest.Digest, stamp string) error {
	_, err := s.update(ctx, key, anyPlatform, func(*tableEntry) tableEntry {
		return tableEntry{Identity: image.Identity{Digest: hash, ID: hash}, From: image.Via(image.Published), Stamp: stamp}
	})
	return err
}

func (i *Image) rememberChecksum(ctx context.Context) error {
	if i.remembered {
		return nil
	}
	if err := i.store.enterHash(ctx, i.checksumKey(), i.Digest, ""); err != nil {
		return fmt.Errorf("cannot record the hash of %s: %w", i.Reference, err)
	}
	return nil
}

// explainArchive says where the hash came from, if that may be out of date.
func (i *Image) explainArchive(err error) error {
	if !i.remembered {
		return err
	}
	return fmt.Errorf("%w; this host read %s earlier, and pull: always reads it again", err, i.archive.Checksums)
}

func (i *Image) readArchive(read func(*image.Content) error) error {
	if i.archive.IsRemote() && i.request.Pull == image.PullNever {
		return image.Errorf(image.ErrNotHeld, "it is not in the cache, and pull is never")
	}
	err := read(i.archive.Content(i.Identity, i.request.Progress))
	if errors.Is(err, image.ErrCorrupt) {
		return i.explainArchive(err)
	}
	return err
}
