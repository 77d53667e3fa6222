package store

import (
	"context"

	"saltbridge/saltbridge/image"
)

// verified returns the identity that a signature vouches for, where one is
// demanded. Whatever the table or a runtime said, only its layers are then read.
func (s *Store) verified(ctx context.Context, request image.Request, entry tableEntry) (image.Identity, error) {
	if request.Verify == nil {
		return entry.Identity, nil
	}
	found := image.Found{Identity: entry.Identity, InRuntime: entry.From == image.ViaDocker || entry.From == image.ViaContainerd}
	if isArtifactAsImage(entry.Identity) {
		found.ID = found.Digest // which alone says what it is
	}
	signed, err := request.Verify(ctx, found)
	if signed == nil {
		return entry.Identity, err
	}
	if signed.Digest != entry.Digest {
		err = s.EnterDigest(ctx, request.Query, *signed, entry.From)
	}
	return *signed, err
}

// EnterDigest lets NAME@DIGEST find an image that a runtime holds without that digest.
func (s *Store) EnterDigest(ctx context.Context, query image.Query, identity image.Identity, from image.Via) error {
	_, err := s.enter(ctx, query.Reference.Pinned(identity.Digest), query.Platform, tableEntry{Identity: identity, From: from})
	return err
}
