package install

import (
	"slices"
	"strings"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/journal"
	"saltbridge/saltbridge/install/receipt"
)

// dirEntry says what mode and owner a directory that already exists should have.
//
//   - One that was found or mounted there keeps what it has.
//   - One below the destination that this owner alone made follows the entry.
//   - Any other that an install made goes back to its receipt if it is exposed.
func dirEntry(p place, entry *Entry, owner string) *Entry {
	if !p.now.StateOrNil().Is(Dir) || entry.Kind != Dir {
		return entry
	}
	isRoot, r := entry.Path == ".", p.receipt
	wanted := *entry
	wanted.State = p.now.State
	switch {
	case !r.MadeDir() || isRoot != r.IsDestination() || disk.IsMountPoint(p.path):
		return &wanted
	case r.MadeFor(owner):
		return entry
	case isRoot && wasRecreated(p):
		return &wanted
	}
	if wanted.Mode&^r.Mode != 0 {
		wanted.Mode = r.Mode
	}
	if wanted.UID != entry.UID || wanted.GID != entry.GID {
		wanted.UID, wanted.GID = r.UID, r.GID
	}
	return &wanted
}

// destinationReceipt is the receipt of a destination that is a directory. Only
// one that an install made has any.
func destinationReceipt(p place, want *State, owner string) *receipt.Receipt {
	made := &receipt.Receipt{State: *want, Adopted: true, Maker: owner}
	switch r := p.receipt; {
	case !p.now.StateOrNil().Is(Dir):
		return made
	case !r.IsDestination():
		return r
	case disk.IsMountPoint(p.path):
		return r
	case wasRecreated(p):
		return nil
	default:
		made.Mode, made.Maker = r.Mode, r.Maker
		return made
	}
}

// wasRecreated is true for a destination that somebody removed, and made again
// with another mode or owner.
func wasRecreated(p place) bool {
	if !p.receipt.ExposedBy(p.now.StateOrNil()) {
		return false
	}
	names, err := disk.List(p.path)
	return err == nil && !slices.ContainsFunc(names, func(name string) bool {
		return name != "lost+found" && !strings.HasPrefix(name, journal.TemporaryPrefix)
	})
}
