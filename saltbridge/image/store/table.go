package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
	"saltbridge/saltbridge/statedir"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// These many table entries and listings stay, however long they have been unused.
const (
	keptEntries  = 10_000
	keptListings = 1_000
)

// tableEntry says what a reference means on this host, for one platform.
type tableEntry struct {
	Reference string    `json:"reference"`
	Platform  string    `json:"platform"`
	From      image.Via `json:"from"`
	// Stamp identifies the layout or archive that was read.
	Stamp string `json:"stamp,omitempty"`
	image.Identity

	// The rest is set only for a tag.
	Binding binding `json:"binding,omitempty"`
	// Outdated holds the ID that each runtime still had under the tag when the
	// tag was moved. It tells a leftover from an image that someone built since.
	Outdated map[image.Via]digest.Digest `json:"outdated,omitempty"`
}

// isLeftover reports whether a runtime's image is the one from before the tag was moved.
// The ID may have been recorded as the digest; see image.Identity.Same.
func (e *tableEntry) isLeftover(runtime image.Via, held image.Identity) bool {
	id, isRecorded := e.Outdated[runtime]
	return isRecorded && (id == held.ID || id == held.Digest)
}

func (s *Store) tablePath(ref image.Reference, platform image.Platform) string {
	return s.cache.Path(cache.TableDir, cache.Key(ref.Canonical().String(), image.FormatPlatform(platform))+".json")
}

// lookUp returns nil for a reference that was never seen, and ErrCorrupt for a
// damaged entry.
func (s *Store) lookUp(ref image.Reference, platform image.Platform) (*tableEntry, error) {
	path := s.tablePath(ref, platform)
	statedir.NoteUse(path)
	return readEntry(path)
}

// isArtifactAsImage holds for an artifact as the first release entered it, with
// its files as layers. That meaning stays, since files may be staged under it.
func isArtifactAsImage(identity image.Identity) bool {
	return identity.ID == ocispec.DescriptorEmptyJSON.Digest
}

// forgetMisread drops such an entry once its files have proved to be no tarballs.
// A tag is entered only after a success, so it is never among them.
func (i *Image) forgetMisread(cause error) error {
	isTag := i.Reference.Transport == image.Named && i.Reference.Digest == ""
	if isTag || !isArtifactAsImage(i.Identity) || !errors.Is(cause, image.ErrCorrupt) {
		return cause
	}
	if err := os.RemoveAll(i.store.tablePath(i.Reference, i.request.Platform)); err != nil {
		return errors.Join(cause, err)
	}
	return fmt.Errorf("%w; an earlier saltbridge took this artifact for an image, so call again", cause)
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
	if json.Unmarshal(data, &entry) != nil || entry.Validate() != nil {
		return nil, image.Errorf(image.ErrCorrupt, "%s is damaged", path)
	}
	return &entry, nil
}

// enter records what a digest, a layout or an archive means, and returns the
// entry that then stands.
func (s *Store) enter(ctx context.Context, ref image.Reference, platform image.Platform, entry tableEntry) (tableEntry, error) {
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
func (s *Store) update(
	ctx context.Context, ref image.Reference, platform image.Platform, change func(old *tableEntry) tableEntry,
) (entry tableEntry, err error) {
	path := s.tablePath(ref, platform)
	err = s.cache.Exclusively(ctx, filepath.Base(path), func() error {
		old, err := readEntry(path)
		if err != nil && !errors.Is(err, image.ErrCorrupt) {
			return err
		}
		entry = change(old)
		entry.Reference, entry.Platform = ref.Canonical().String(), image.FormatPlatform(platform)
		if old == nil {
			statedir.DropUnused(filepath.Dir(path), keptEntries)
		} else if reflect.DeepEqual(*old, entry) {
			statedir.NoteUse(path)
			return nil
		}
		if err := entry.Validate(); err != nil {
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
	if other.From == image.ViaDocker || other.From == image.ViaContainerd {
		// A runtime may know the image under another digest, or none. Staged
		// files are found by the entry's.
		return e.Same(other.Identity)
	}
	return e.Digest == other.Digest && e.ID == other.ID && e.Stamp == other.Stamp &&
		(e.From == image.ViaRegistry || other.From != image.ViaRegistry)
}
