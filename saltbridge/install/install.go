// Package install puts files on the host, all or nothing, and remembers enough
// to notice drift and to take the last change back.
//
// Installer.Plan only inspects. Plan.Apply stages temporaries beside the
// destination; then, under one lock, it checks again, journals, renames and
// syncs. This package decides the steps, and package journal carries them out.
// Neither knows where content comes from.
package install

import (
	"context"
	"io"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/journal"
	"saltbridge/saltbridge/install/receipt"
)

// Callers describe files with these.
type (
	State  = disk.State
	Kind   = disk.Kind
	Origin = receipt.Origin
)

type (
	// Caller is recorded with each change, for HandOver.
	Caller = journal.Caller
	// Offer lets an install move a file, where it would otherwise copy it.
	Offer = journal.Offer
	// Pruned is what Prune frees.
	Pruned = journal.Pruned
)

// The kinds that can be installed.
const (
	File    = disk.File
	Dir     = disk.Dir
	Symlink = disk.Symlink
)

// Entry is one wanted path.
type Entry struct {
	// Path is relative to the destination, which itself is ".".
	Path string
	State
	Origin *Origin
	// Open gives a file's content. It is called only for files that must be
	// written, perhaps twice, and should not wait for the network. A large
	// *os.File is trusted to match SHA256, and is copied by the kernel; anything
	// else is hashed on the way.
	Open func(context.Context) (io.ReadCloser, error)
	// Offer, if set, is asked before Open.
	Offer Offer
}

// Request says what a destination should hold.
type Request struct {
	// Destination is absolute. Links in its parents are followed, and missing
	// parents are made. If it ends in a slash, its own link to a directory is
	// followed too.
	Destination string
	// Entries begin with "."; a directory precedes what it holds.
	Entries []Entry
	// Owner is whom the receipts name.
	Owner string
	// OwnerChosen says that the user named Owner. It then never succeeds another.
	OwnerChosen bool
	// ByHand says that no state calls, and that nobody named an owner or a
	// release. Such a call's claims give way to others' for the same files.
	ByHand bool
	// Release, if set, names the set that the files belong to, and
	// ReleaseVersion is the user's name for this revision of it.
	Release, ReleaseVersion string
	// Clean removes what Owner installed below Destination and no longer wants,
	// also under a name that held an earlier version.
	Clean bool
	// RunID is recorded with the change, for PlanRollback.
	RunID string
}

// Change is one path's difference. Old is nil for something new, and New is
// nil for something removed.
type Change struct {
	// Path begins with the destination as it was written.
	Path     string
	Old, New *State
	// Origin is that of New, if it is known.
	Origin *Origin
}

// Outcome is what a plan will do, or what it did.
type Outcome struct {
	// Changes are sorted by path. A directory that comes or goes is listed only
	// when no change below it implies that.
	Changes  []Change
	Warnings []string
	// Left has the files that an uninstall leaves in place.
	Left map[string]Reason
	// States are the Salt states that installed what a rollback or an uninstall changes.
	States []string
}
