package installing

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
	"saltbridge/saltbridge/image/store"
	"saltbridge/saltbridge/install"
	"saltbridge/saltbridge/op"
)

// Set is the wanted entries that come from one place.
type Set struct {
	Entries []install.Entry
	// Origin is the Origin of each of the entries.
	Origin   *install.Origin
	Warnings []string
	// fetch, if set, brings the content to this host. It is called before any
	// lock is taken, and only when one of the files must be written.
	fetch func(context.Context) error
	// distrust, if set, is told that some of the content proved damaged.
	distrust func()
	// Release, if set, frees the content.
	Release func()
	// remember, if set, records the image's tag. It is called after a success.
	remember func(context.Context) error
}

// Sets may hold nil for a set that could not be made.
type Sets []*Set

// Release frees the content of them all.
func (sets Sets) Release() {
	for _, set := range sets {
		if set != nil && set.Release != nil {
			set.Release()
		}
	}
}

func (sets Sets) distrust() {
	for _, set := range sets {
		if set.distrust != nil {
			set.distrust()
		}
	}
}

// rememberTags only warns, since the files are installed by now.
func (sets Sets) rememberTags(ctx context.Context, result op.Result) op.Result {
	for _, set := range sets {
		if set.remember == nil {
			continue
		}
		if err := set.remember(context.WithoutCancel(ctx)); err != nil && !slices.Contains(result.Warnings, err.Error()) {
			result.Warnings = append(result.Warnings, err.Error())
		}
	}
	return result
}

func (sets Sets) fetchFor(ctx context.Context, changes []install.Change) error {
	needed := map[*install.Origin]bool{}
	for _, change := range changes {
		if change.New != nil && change.New.Kind == install.File {
			needed[change.Origin] = true
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, set := range sets {
		if set.fetch != nil && needed[set.Origin] {
			group.Go(func() error { return set.fetch(ctx) })
		}
	}
	return group.Wait()
}

// SetOf takes over a tree. Its first entry is ".", a file or a directory.
func SetOf(from *store.Image, tree *store.Tree, style Style, pin SourceHash) (*Set, error) {
	if pin != "" {
		if actual := hashOfTree(tree); actual != pin {
			tree.Close()
			return nil, from.Explain(op.Errorf(op.Corrupt,
				"%s in %s has the sha256 %s, but source_hash is %s", tree.Source, from.Reference, actual, pin))
		}
	}
	var once sync.Once
	var fetchErr error
	set := &Set{
		Entries:  make([]install.Entry, len(tree.Entries)),
		Origin:   &install.Origin{Image: from.Reference.String(), Digest: from.Digest.String(), Source: tree.Source},
		Warnings: tree.Warnings,
		Release:  tree.Close,
		remember: from.Remember,
		distrust: tree.Distrust,
		fetch: func(ctx context.Context) error {
			once.Do(func() { fetchErr = tree.Fetch(ctx) })
			return fetchErr
		},
	}
	for i := range tree.Entries {
		entry := &tree.Entries[i]
		set.Entries[i] = install.Entry{Path: entry.Path, State: style.State(*entry), Origin: set.Origin}
		set.Entries[i].Open = func(ctx context.Context) (io.ReadCloser, error) {
			// A file that was in order when the plan was made may be needed after all.
			if err := set.fetch(ctx); err != nil {
				return nil, err
			}
			return tree.Content(ctx, *entry)
		}
		if cache.MayBePacked(entry.Size) {
			set.Entries[i].Offer = func(ctx context.Context, take func(string) (bool, error)) (bool, error) {
				if err := set.fetch(ctx); err != nil {
					return false, err
				}
				return tree.Offer(ctx, *entry, take)
			}
		}
	}
	return set, nil
}

// OfferNothing has every file copied.
func (s *Set) OfferNothing() {
	for i := range s.Entries {
		s.Entries[i].Offer = nil
	}
}

// hashOfTree is a file's own hash. For a directory it is the hash of what
// sha256sum prints for its files, in the byte order of their paths, with a line
// "-> TARGET  PATH" for each link.
func hashOfTree(tree *store.Tree) SourceHash {
	if !tree.IsDir() {
		return SourceHash(tree.Entries[0].SHA256)
	}
	escape := strings.NewReplacer(`\`, `\\`, "\n", `\n`).Replace
	byPath := func(a, b image.Entry) int { return strings.Compare(a.Path, b.Path) }
	hash := sha256.New()
	for _, entry := range slices.SortedFunc(slices.Values(tree.Entries), byPath) {
		switch entry.Type {
		case image.File:
			fmt.Fprintf(hash, "%s  %s\n", entry.SHA256, escape(entry.Path))
		case image.Symlink:
			fmt.Fprintf(hash, "-> %s  %s\n", escape(entry.Link), escape(entry.Path))
		}
	}
	return SourceHash(hex.EncodeToString(hash.Sum(nil)))
}
