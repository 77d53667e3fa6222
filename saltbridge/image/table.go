package image

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"

	"github.com/opencontainers/go-digest"
)

// tableEntry says what a reference means on this host, for one platform.
type tableEntry struct {
	Reference string `json:"reference"`
	Platform  string `json:"platform"`
	From      Via    `json:"from"`
	// Stamp identifies the layout or archive that was read.
	Stamp string `json:"stamp,omitempty"`
	Identity

	// The rest is set only for a tag.
	Binding binding `json:"binding,omitempty"`
	// Outdated holds the ID that each runtime still had under the tag when the
	// tag was moved. It tells a leftover from an image that someone built since.
	Outdated map[Via]digest.Digest `json:"outdated,omitempty"`
}

func (s *Store) tablePath(ref Reference, platform Platform) string {
	return s.cache.path(tableDir, keyOf(ref.Canonical().String(), FormatPlatform(platform))+".json")
}

// lookUp returns nil for a reference that was never seen, and ErrCorrupt for a
// damaged entry.
func (s *Store) lookUp(ref Reference, platform Platform) (*tableEntry, error) {
	return readEntry(s.tablePath(ref, platform))
}

func readEntry(path string) (*tableEntry, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var entry tableEntry
	if json.Unmarshal(data, &entry) != nil || entry.validate() != nil {
		return nil, Errorf(ErrCorrupt, "%s is damaged", path)
	}
	return &entry, nil
}

// enter records what a digest, a layout or an archive means, and returns the
// entry that then stands.
func (s *Store) enter(ctx context.Context, ref Reference, platform Platform, entry tableEntry) (tableEntry, error) {
	entry.Binding, entry.Outdated = "", nil
	if ref.Digest == "" {
		// The pinned reference then needs no source either.
		if _, err := s.enter(ctx, ref.Pinned(entry.Digest), platform, entry); err != nil {
			return entry, err
		}
	}
	return s.update(ctx, ref, platform, func(old *tableEntry) tableEntry {
		if old != nil && old.covers(entry) {
			return *old
		}
		return entry
	})
}

// update replaces an entry with what change makes of it, and writes only if
// that differs. A damaged entry counts as none.
func (s *Store) update(ctx context.Context, ref Reference, platform Platform, change func(old *tableEntry) tableEntry) (entry tableEntry, err error) {
	path := s.tablePath(ref, platform)
	err = s.cache.exclusively(ctx, filepath.Base(path), func() error {
		old, err := readEntry(path)
		if err != nil && !errors.Is(err, ErrCorrupt) {
			return err
		}
		entry = change(old)
		entry.Reference, entry.Platform = ref.Canonical().String(), FormatPlatform(platform)
		if old != nil && reflect.DeepEqual(*old, entry) {
			return nil
		}
		if err := entry.validate(); err != nil {
			return err
		}
		data, err := json.Marshal(entry)
		if err != nil {
			return err
		}
		return s.cache.WriteFile(path, append(data, '\n'))
	})
	return entry, err
}

// covers reports whether other would add nothing. The registry's word is worth
// more than a runtime's, since it lists the layers.
func (e *tableEntry) covers(other tableEntry) bool {
	if other.From == ViaDocker || other.From == ViaContainerd {
		// A runtime may know the image under another digest, or none. Staged
		// files are found by the entry's.
		return e.Same(other.Identity)
	}
	return e.Digest == other.Digest && e.ID == other.ID && e.Stamp == other.Stamp &&
		(e.From == ViaRegistry || other.From != ViaRegistry)
}
