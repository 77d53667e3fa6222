package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"saltbridge/saltbridge/image"

	"github.com/opencontainers/go-digest"
)

// binding says how a tag's entry stands against a runtime that holds another
// image under the tag.
type binding string

const (
	// firm wins: files were read from the image, or saltbridge pulled it.
	firm binding = "firm"
	// loose follows the runtime that it came from. Only containers have used
	// the tag, so an image that is built or loaded again can take its place.
	loose binding = "loose"
	// filesOnly is an entry without the field. Containers may have run the
	// runtime's image instead, and going back from that could repeat a migration.
	filesOnly binding = ""
)

// lookUpTag fails once for a damaged entry, since asking afresh may change what
// the tag means. A dry run leaves that failure for the real call.
func (s *Store) lookUpTag(ctx context.Context, query image.Query) (known *tableEntry, err error) {
	path := s.tablePath(query.Reference, query.Platform)
	if known, err = readEntry(path); !errors.Is(err, image.ErrCorrupt) {
		return known, err
	}
	err = s.cache.Exclusively(ctx, filepath.Base(path), func() error {
		if known, err = readEntry(path); !errors.Is(err, image.ErrCorrupt) {
			return err
		}
		lost := fmt.Errorf("%w, so this host has lost which image the tag meant", err)
		if query.DryRun {
			return fmt.Errorf("%w; pull: always looks it up afresh", lost)
		}
		if err := os.Remove(path); err != nil {
			return fmt.Errorf("%w, and it cannot be removed: %w", lost, err)
		}
		return fmt.Errorf("%w; the next call looks the tag up afresh, so name the image by its digest if the tag may have moved",
			lost)
	})
	return known, err
}

// tagUse is one call's use of a tag.
type tagUse struct {
	tableEntry
	// moves lets it replace another image.
	moves bool
	// heldBy, if set, is a runtime that now holds the image under the tag.
	heldBy image.Via
}

// enterTag records a use. It fails if the tag has meanwhile come to mean another image.
func (s *Store) enterTag(ctx context.Context, query image.Query, use tagUse) error {
	var standing tableEntry
	_, err := s.enter(ctx, query.Reference.Pinned(use.Digest), query.Platform, use.tableEntry)
	if err == nil {
		standing, err = s.update(ctx, query.Reference, query.Platform, func(old *tableEntry) tableEntry {
			entry := use.applyTo(old)
			if use.moves && (old == nil || !old.Same(entry.Identity) || old.Binding != entry.Binding) {
				entry.Outdated = s.outdated(ctx, query, entry.Identity)
			}
			return entry
		})
	}
	if err == nil && !standing.Same(use.Identity) {
		err = fmt.Errorf("this call chose %s, but another has meanwhile recorded %s, which the next call will use",
			use.Digest, standing.Digest)
	}
	if err != nil {
		return fmt.Errorf("cannot record the digest of %s: %w", query.Reference, err)
	}
	return nil
}

func (use tagUse) applyTo(old *tableEntry) tableEntry {
	if old == nil || use.moves && !old.Same(use.Identity) {
		return use.tableEntry
	}
	entry := *old
	if !old.Same(use.Identity) {
		return entry
	}
	if use.moves && !old.covers(use.tableEntry) {
		entry.Identity, entry.From = use.Identity, use.From
	}
	if old.Binding != loose || use.Binding != loose {
		entry.Binding = firm
	}
	entry.Outdated = maps.Clone(old.Outdated)
	delete(entry.Outdated, use.heldBy)
	return entry
}

// outdated notes the runtimes that hold another image under the tag.
func (s *Store) outdated(ctx context.Context, query image.Query, current image.Identity) map[image.Via]digest.Digest {
	found := map[image.Via]digest.Digest{}
	for _, runtime := range s.runtimes(image.ViaAuto) {
		if held, err := runtime.Resolve(ctx, query); err == nil && !held.Same(current) {
			found[runtime.name] = held.ID
		}
	}
	return found
}

// Choice says which image a runtime is to use for a tag.
type Choice struct {
	// Known is the image that the tag means on this host. When it is nil, the
	// image is the one that the runtime holds under the tag, or else the registry's.
	Known *image.Identity
	// Foreign is true when someone else has put another image under the tag in the runtime.
	Foreign bool
	// Warning, if set, tells of a runtime that disagrees with the table.
	Warning string

	store   *Store
	query   image.Query
	runtime image.Via
	binding binding
	moves   bool
}

// Choose decides for a runtime that holds held under the request's tag, or nothing.
func (s *Store) Choose(ctx context.Context, request image.Request, runtime image.Via, held *image.Identity) (*Choice, error) {
	choice := &Choice{store: s, query: request.Query, runtime: runtime, binding: firm}
	if request.Pull == image.PullAlways {
		choice.moves = true
		return choice, nil
	}
	known, err := s.lookUpTag(ctx, request.Query)
	if err != nil {
		return nil, err
	}
	follows := known != nil && known.Binding == loose && known.From == runtime
	if held != nil && (known == nil || follows) {
		choice.binding = loose
	}
	switch {
	case known == nil:
	case held != nil && held.Same(known.Identity):
		choice.Known = &known.Identity
	case follows:
		choice.moves = true
	case held == nil, known.isLeftover(runtime, *held):
		choice.Known = &known.Identity
	case request.Via == runtime:
		choice.moves = true
	case known.Binding == filesOnly:
		choice.binding = filesOnly
		choice.Warning = fmt.Sprintf("files from %s come from %s, but %s holds %s under that tag; "+
			"one call with pull: always, or with via: %s, makes it one image", request.Reference, known.Digest, runtime, held.Digest, runtime)
	default:
		choice.Known, choice.Foreign = &known.Identity, true
		choice.Warning = fmt.Sprintf("this host knows %s as %s, and not as %s, which %s had under that tag; "+
			"pull: always moves the tag to the registry's image, and via: %s to the runtime's", request.Reference, known.Digest, held.Digest, runtime, runtime)
	}
	return choice, nil
}

// Explain adds to an error about the known image how to get another.
func (c *Choice) Explain(err error) error {
	if c.Foreign {
		return fmt.Errorf("%w, or via: %s takes the runtime's", knownAs(err, c.Known.Digest), c.runtime)
	}
	return knownAs(err, c.Known.Digest)
}

// Remember makes the tag mean the image that the runtime got from that source.
// underTag says whether the runtime holds it under the tag itself.
func (c *Choice) Remember(ctx context.Context, identity image.Identity, from image.Via, underTag bool) error {
	if c.binding == filesOnly {
		return nil
	}
	use := tagUse{tableEntry: tableEntry{Identity: identity, From: from, Binding: c.binding}, moves: c.moves}
	if underTag {
		use.heldBy = c.runtime
	}
	return c.store.enterTag(ctx, c.query, use)
}
