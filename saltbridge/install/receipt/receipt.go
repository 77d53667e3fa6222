// Package receipt records what was installed at each path, and who wants it.
package receipt

import (
	"slices"
	"strings"

	"saltbridge/saltbridge/install/disk"
)

// Claim says that an owner wants a path.
type Claim struct {
	Owner string `json:"owner"`
	Origin
}

// Receipt says what a path held when it had this stamp. Only regular files
// have a stamp. Receipts are replaced, never changed in place.
type Receipt struct {
	disk.State
	Stamp disk.Stamp `json:"stamp,omitzero"`
	// Adopted is true when the path was found as wanted and never written, or
	// was the system's before it was written.
	Adopted bool    `json:"adopted,omitempty"`
	Claims  []Claim `json:"claims"`
	// Maker is the owner whose install made the directory as its destination.
	// Such a receipt has no claims and counts as adopted, so clean leaves it alone.
	Maker string `json:"maker,omitempty"`
}

// Others returns the claims that are not the owner's.
func (r *Receipt) Others(owner string) []Claim {
	if r == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(r.Claims), func(c Claim) bool { return c.Owner == owner })
}

// ClaimedBy reports whether the owner wants the path. The receipt may be nil.
func (r *Receipt) ClaimedBy(owner string) bool {
	return r != nil && slices.ContainsFunc(r.Claims, func(c Claim) bool { return c.Owner == owner })
}

// MadeFor reports whether the path was written by an install, and nobody but
// the owner wants it.
func (r *Receipt) MadeFor(owner string) bool {
	return r.ClaimedBy(owner) && len(r.Claims) == 1 && !r.Adopted
}

func (r *Receipt) equal(other *Receipt) bool {
	if r == nil || other == nil {
		return r == other
	}
	return r.State == other.State && r.Stamp == other.Stamp && r.Adopted == other.Adopted &&
		r.Maker == other.Maker && slices.Equal(r.Claims, other.Claims)
}

// Origin says where an entry came from. It is only recorded.
type Origin struct {
	Image  string `json:"image,omitempty"`
	Digest string `json:"digest,omitempty"`
	Source string `json:"source,omitempty"`
}

// IsDestination reports whether the receipt, which may be nil, is that of a
// directory which was made as a destination.
func (r *Receipt) IsDestination() bool { return r != nil && r.Maker != "" }

// MadeDir reports whether an install made the directory, and so set its mode and owner.
func (r *Receipt) MadeDir() bool {
	return r != nil && r.Kind == disk.Dir && (!r.Adopted || r.IsDestination())
}

// ExposedBy reports whether a directory has another owner or a wider mode. A
// narrower one is left to whoever else looks after the directory.
func (r *Receipt) ExposedBy(now *disk.State) bool {
	return now.Mode&^r.Mode != 0 || now.UID != r.UID || now.GID != r.GID
}

// DirDrifted reports whether an install would mend the directory.
func (r *Receipt) DirDrifted(path string, now *disk.State) bool {
	switch {
	case !now.Is(disk.Dir):
		return true
	case !r.MadeDir() || disk.IsMountPoint(path):
		return false
	case len(r.Claims) == 1:
		return r.State != *now
	}
	return r.ExposedBy(now)
}

// HandedOver returns the receipt with the claims of some owners given to another.
func (r *Receipt) HandedOver(from map[string]bool, to string) *Receipt {
	next := *r
	next.Claims = slices.Clone(r.Claims)
	for i := range next.Claims {
		if from[next.Claims[i].Owner] {
			next.Claims[i].Owner = to
		}
	}
	slices.SortStableFunc(next.Claims, func(a, b Claim) int { return strings.Compare(a.Owner, b.Owner) })
	next.Claims = slices.CompactFunc(next.Claims, func(a, b Claim) bool { return a.Owner == b.Owner })
	return &next
}

// Known is what the receipt, which may be nil, spares an inspection from reading.
func (r *Receipt) Known() *disk.Found {
	if r == nil {
		return nil
	}
	return &disk.Found{State: r.State, Stamp: r.Stamp}
}
