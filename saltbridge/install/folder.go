package install

import (
	"slices"
	"strings"
)

// folderEntry says what mode and owner a directory that already exists should have.
//
//   - One that was found or mounted there keeps what it has.
//   - One below the destination that this owner alone made follows the entry.
//   - Any other that an install made goes back to its receipt if it is exposed.
func folderEntry(p place, entry *Entry, owner string) *Entry {
	if !p.now.state().is(Dir) || entry.Kind != Dir {
		return entry
	}
	isRoot, r := entry.Path == ".", p.receipt
	wanted := *entry
	wanted.State = p.now.State
	switch {
	case !r.madeFolder() || isRoot != r.isDestination() || isMountPoint(p.path):
		return &wanted
	case r.madeFor(owner):
		return entry
	case isRoot && preparedAnew(p):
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
func destinationReceipt(p place, want *State, owner string) *receipt {
	made := &receipt{State: *want, Adopted: true, Maker: owner}
	switch r := p.receipt; {
	case !p.now.state().is(Dir):
		return made
	case !r.isDestination():
		return r
	case isMountPoint(p.path):
		return r
	case preparedAnew(p):
		return nil
	default:
		made.Mode, made.Maker = r.Mode, r.Maker
		return made
	}
}

// preparedAnew is true for a destination that somebody removed, and made again
// with another mode or owner.
func preparedAnew(p place) bool {
	if !p.receipt.exposedBy(p.now.state()) {
		return false
	}
	names, err := list(p.path)
	return err == nil && !slices.ContainsFunc(names, func(name string) bool {
		return name != "lost+found" && !strings.HasPrefix(name, temporaryPrefix)
	})
}

// isDestination reports whether the receipt, which may be nil, is that of a
// directory which was made as a destination.
func (r *receipt) isDestination() bool { return r != nil && r.Maker != "" }

// madeFolder reports whether an install made the directory, and so set its mode and owner.
func (r *receipt) madeFolder() bool {
	return r != nil && r.Kind == Dir && (!r.Adopted || r.isDestination())
}

// exposedBy reports whether a directory has another owner or a wider mode. A
// narrower one is left to whoever else looks after the directory.
func (r *receipt) exposedBy(now *State) bool {
	return now.Mode&^r.Mode != 0 || now.UID != r.UID || now.GID != r.GID
}

// folderDrifted reports whether an install would mend the directory.
func (r *receipt) folderDrifted(path string, now *State) bool {
	switch {
	case !now.is(Dir):
		return true
	case !r.madeFolder() || isMountPoint(path):
		return false
	case len(r.Claims) == 1:
		return r.State != *now
	}
	return r.exposedBy(now)
}
