package journal

import (
	"context"
	"io"
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/receipt"
)

// Step changes one resolved path. Steps run in order: removals, deepest first,
// then the rest, parents first.
type Step struct {
	Path string      `json:"path"`
	Old  *disk.State `json:"old,omitempty"`
	New  *disk.State `json:"new,omitempty"`
	// Top is the step whose rename puts New in place: this one, or the one that
	// makes the highest new directory above it.
	Top int `json:"top"`
	// Staged identifies the inode that was made for New.
	Staged disk.Stamp `json:"staged,omitzero"`
	// Receipt is the one from before the step.
	Receipt *receipt.Receipt `json:"receipt,omitempty"`

	Content `json:"-"`
	// OldLinks is how many names Old has.
	OldLinks uint64 `json:"-"`
}

// Content is where a new file's bytes come from.
type Content struct {
	Open func(context.Context) (io.ReadCloser, error)
	// Kept, if set, is a verified copy that may be linked instead.
	Kept string
	// Offer may be nil.
	Offer  Offer
	Origin *receipt.Origin
}

// Offer calls take with the path of a file that has the content, is durable,
// and can be spared, if there is one. Both report whether it was taken.
type Offer func(ctx context.Context, take func(path string) (bool, error)) (bool, error)

// Adjusts is true when only a directory's mode or owner changes.
func (s *Step) Adjusts() bool { return s.Old.Is(disk.Dir) && s.New.Is(disk.Dir) }

// Makes is true when the step needs a new inode.
func (s *Step) Makes() bool { return s.New != nil && !s.Adjusts() }

// swaps is true when one rename does it, so that the path is never missing.
func (s *Step) swaps() bool {
	return s.Old != nil && s.New != nil && !s.Old.Is(disk.Dir) && !s.New.Is(disk.Dir)
}

// Released is what the step replaced, without any drift of its attributes.
func (s *Step) Released() *disk.State {
	if s.Receipt != nil && !s.Receipt.Made && s.Receipt.SameContent(s.Old) {
		return &s.Receipt.State
	}
	return s.Old
}

// Repairs is true when the step only brings back what the receipt says.
func (s *Step) Repairs() bool {
	if s.Receipt == nil || s.New == nil {
		return false
	}
	return s.Receipt.State == *s.New || s.New.Is(disk.Dir) && s.Receipt.IsDestination()
}

// isRelease is false for steps that only repair drift, and make the
// directories for that.
func isRelease(steps []Step) bool {
	parents := map[string]bool{}
	for i := range steps {
		parents[filepath.Dir(steps[i].Path)] = true
	}
	return slices.ContainsFunc(steps, func(s Step) bool {
		onlyParent := s.New.Is(disk.Dir) && !s.Adjusts() && s.Receipt == nil && parents[s.Path]
		return !s.Repairs() && !onlyParent
	})
}
