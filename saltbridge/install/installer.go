package install

import (
	"context"
	"path/filepath"
	"time"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/history"
	"saltbridge/saltbridge/install/journal"
)

// Installer manages files with the records in one folder. It holds nothing in
// memory: any number of them, in any process, may share the folder.
type Installer struct {
	store journal.Store
	// stateDir holds the store and saltbridge's other records. Nothing is installed in it.
	stateDir string
}

// New makes nothing: the folder appears with the first change.
func New(dir string) (*Installer, error) {
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	resolved, err := disk.Resolve(absolute)
	if err != nil {
		return nil, err
	}
	stateDir, err := disk.Resolve(filepath.Dir(absolute))
	if err != nil {
		return nil, err
	}
	return &Installer{store: journal.Store{Dir: resolved, Disk: disk.Writer{Workers: 8}}, stateDir: stateDir}, nil
}

// For returns an installer that acts for the caller.
func (in *Installer) For(caller Caller) *Installer {
	acting := *in
	acting.store.Caller = caller
	return &acting
}

// Settle finishes or undoes the transactions of dead processes. It fails only
// for those that concern the destination.
func (in *Installer) Settle(ctx context.Context, destination string) error {
	return in.store.Settle(ctx, destination)
}

// CanSettle fails with fault.Unmounted while the transaction that Hooks.Begin
// named has to wait for its filesystem.
func (in *Installer) CanSettle(id string) error { return in.store.CanSettle(id) }

// Committed reports whether the transaction that Hooks.Begin named took effect.
func (in *Installer) Committed(id string) (bool, error) { return in.store.Committed(id) }

// HandOver gives a run the changes that the caller's unreported jobs made, so
// that its rollback takes them back.
func (in *Installer) HandOver(ctx context.Context, destination, runID string) error {
	return in.store.HandOver(ctx, destination, runID)
}

// Releases reads all releases, in the order of their names. A damaged one has no name.
func (in *Installer) Releases() ([]*history.Release, error) { return in.store.Releases() }

// Release reads one release, which has no revisions if it does not exist.
func (in *Installer) Release(name string) (*history.Release, error) { return in.store.Release(name) }

// KeptDirs are the folders that hold copies of files, and no receipts.
func (in *Installer) KeptDirs() []string { return in.store.KeptDirs() }

// Prune drops the ways back that have been kept since before a time. What is
// installed keeps its copies and originals.
func (in *Installer) Prune(ctx context.Context, before time.Time, dryRun bool) (Pruned, error) {
	return in.store.Prune(ctx, before, dryRun, in.holdsOriginals)
}
