// Package image reads files out of container images, exactly as a running
// container would see them, and keeps them in a content-addressed cache.
//
// Store.Resolve says which image a reference means, Image.Select lists files,
// and Tree.Fetch and Tree.Open give their content. The first two read no layer
// and write nothing when they have been asked the same before.
package image

import (
	"context"
	"errors"
)

// Pull says when the network is asked.
type Pull string

// The pull policies.
const (
	PullMissing Pull = "missing"
	PullAlways  Pull = "always"
	PullNever   Pull = "never"
)

// Request says which image is wanted, and where it may come from.
type Request struct {
	Query
	Pull Pull
	Via  Via
	// DryRun forbids pulling into a runtime and moving a table entry.
	DryRun bool
}

// Options configure a Store.
type Options struct {
	// Dir is the store's own directory. Several processes may share it.
	Dir string
	// CacheLimit is in bytes.
	CacheLimit int64
	Sources    Sources
}

// Store is the table of references and the cache. It is safe for concurrent use.
type Store struct{ options Options }

var errPending = errors.New("not implemented")

// Open prepares the directory.
func Open(options Options) (*Store, error) { return &Store{options}, nil }

// Resolve says which image the request means.
func (s *Store) Resolve(ctx context.Context, request Request) (*Image, error) { return nil, errPending }

// Remember points the table's entry for a reference at what a source holds.
// It writes nothing when the entry already says so.
func (s *Store) Remember(ref Reference, platform Platform, identity Identity, from Via) error {
	return errPending
}

// Image is a resolved reference. It is safe for concurrent use.
type Image struct {
	Identity
	Reference Reference
	// From is the source that resolved it, now or earlier.
	From Via
}

// Pinned is a reference that will always mean this image.
func (i *Image) Pinned() Reference { return i.Reference.Pinned(i.Digest) }

// Expect announces selections that will follow, so that one pass over a layer
// serves them all. It only saves time.
func (i *Image) Expect(selections ...Selection) {}

// Select lists what the selection installs. The caller closes the tree.
func (i *Image) Select(ctx context.Context, selection Selection) (*Tree, error) {
	return nil, errPending
}
