package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// tableEntry says what a reference means on this host, for one platform.
type tableEntry struct {
	Reference string `json:"reference"`
	Platform  string `json:"platform"`
	From      Via    `json:"from"`
	// Stamp identifies the layout or archive that was read.
	Stamp string `json:"stamp,omitempty"`
	Identity
}

func (s *Store) tablePath(ref Reference, platform Platform) string {
	return s.path(tableDir, keyOf(ref.Canonical().String(), FormatPlatform(platform))+".json")
}

// lookUp returns nil for a reference that was never seen.
func (s *Store) lookUp(ref Reference, platform Platform) (*tableEntry, error) {
	path := s.tablePath(ref, platform)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var entry tableEntry
	if err = json.Unmarshal(data, &entry); err == nil {
		err = entry.validate()
	}
	if err != nil {
		// Asking afresh could silently change what a tag means.
		return nil, Errorf(ErrCorrupt, "the record of its digest, %s, is damaged; pull: always replaces it: %w", path, err)
	}
	return &entry, nil
}

// Remember points the table's entry for a reference at what a runtime holds.
// It writes nothing when the entry already means that image.
func (s *Store) Remember(ref Reference, platform Platform, identity Identity, from Via) error {
	// The lock is held for one small write, so the wait needs no deadline.
	if _, err := s.enter(context.Background(), ref, platform, tableEntry{Identity: identity, From: from}, true); err != nil {
		return fmt.Errorf("cannot record the digest of %s: %w", ref, err)
	}
	return nil
}

// enter adds an entry, or replaces one if move is set, and returns the one that
// then stands. The digest gets an entry too, so that the pinned reference needs
// no source either.
func (s *Store) enter(ctx context.Context, ref Reference, platform Platform, entry tableEntry, move bool) (tableEntry, error) {
	if err := entry.validate(); err != nil {
		return entry, err
	}
	if ref.Digest == "" {
		if _, err := s.enter(ctx, ref.Pinned(entry.Digest), platform, entry, move); err != nil {
			return entry, err
		}
	}
	entry.Reference, entry.Platform = ref.Canonical().String(), FormatPlatform(platform)
	path := s.tablePath(ref, platform)
	err := s.exclusively(ctx, filepath.Base(path), func() error {
		old, err := s.lookUp(ref, platform)
		if err != nil && !move {
			return err
		}
		if old != nil && (!move || old.covers(entry)) {
			entry = *old
			return nil
		}
		data, err := json.Marshal(entry)
		if err != nil {
			return err
		}
		lease := &lease{store: s}
		defer lease.release()
		return lease.writeFile(path, append(data, '\n'))
	})
	return entry, err
}

// covers reports whether other would add nothing. The registry's word is worth
// more than a runtime's, since it lists the layers.
func (e *tableEntry) covers(other tableEntry) bool {
	if other.From == ViaDocker || other.From == ViaContainerd {
		// A runtime may know the image under another digest, or none. Staged
		// files are found by the entry's.
		return e.ID == other.ID
	}
	return e.Digest == other.Digest && e.ID == other.ID && e.Stamp == other.Stamp &&
		(e.From == ViaRegistry || other.From != ViaRegistry)
}
