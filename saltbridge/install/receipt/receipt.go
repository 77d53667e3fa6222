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
	// ByHand is true for a call that is no state's, and names no owner.
	ByHand bool `json:"by_hand,omitempty"`
}

// Receipt says what a path held when it had this stamp. Only regular files
// have a stamp. Until a commit stamps them, receipts are replaced and never changed.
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
	// Made is true for any other directory that an install made, but that counts
	// as adopted, such as a missing parent. An uninstall removes it once it is empty.
	Made bool `json:"made,omitempty"`
	// Original is the file or link that was at the path before any install.
	Original *disk.State `json:"original,omitempty"`
}

// OfMadeDir is the receipt of a directory that only holds what others want.
func OfMadeDir(state *disk.State) *Receipt { return &Receipt{State: *state, Adopted: true, Made: true} }

// Has reports whether the owner wants the path, or made it as a destination. The receipt may be nil.
func (r *Receipt) Has(owner string) bool {
	return r.ClaimedBy(owner) || r.IsDestination() && r.Maker == owner
}

// With returns the receipt with more claims.
func (r *Receipt) With(claims []Claim) *Receipt {
	next := *r
	next.Claims = slices.Concat(claims, r.Claims)
	return next.HandedOver(nil, "")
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
		r.Maker == other.Maker && r.Made == other.Made && r.Original.Equal(other.Original) && slices.Equal(r.Claims, other.Claims)
}

// Origin says where an entry came from. It is only recorded.
type Origin struct {
	Image  string `json:"image,omitempty"`
	Digest string `json:"digest,omitempty"`
	Source string `json:"source,omitempty"`
}

// Equal is also true for two nil origins.
func (o *Origin) Equal(other *Origin) bool {
	return o == other || o != nil && other != nil && *o == *other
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
			next.Claims[i].Owner, next.Claims[i].ByHand = to, false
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
