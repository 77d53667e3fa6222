package journal

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/filelock"
	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
)

// Settle finishes or undoes the transactions of dead processes, and clears
// their temporaries. It fails only for those that concern the destination.
// When there are none, it neither locks nor writes.
func (st *Store) Settle(ctx context.Context, destination string) error {
	ids, err := disk.List(st.path(pendingDir))
	if err != nil || !slices.ContainsFunc(ids, st.abandoned) {
		return err
	}
	root, err := disk.ResolveParent(destination)
	if err != nil {
		// A link on the way may lead to the very filesystem that is missing.
		root = destination
	}
	lock, err := st.Lock(ctx, root)
	if err != nil {
		return err
	}
	return lock.Close()
}

// CanSettle fails with fault.Unmounted while the transaction with the ID
// has to wait for its filesystem.
func (st *Store) CanSettle(id string) error {
	t := &Transaction{Intent: Intent{ID: id}, store: st}
	if found, _ := disk.ReadRecord(t.path(intentFile), &t.Intent); !found {
		return nil // settle has nothing to wait for, or says why it cannot read it
	}
	return t.explain(t.checkMounts())
}

// explain adds the way out to the absence of a filesystem.
func (t *Transaction) explain(err error) error {
	if errors.Is(err, fault.Unmounted) {
		return fmt.Errorf("%w; mount it as it was, or if it is gone for good, remove %s", err, t.path(""))
	}
	return err
}

// Committed reports whether the transaction with the ID took effect.
func (st *Store) Committed(id string) (bool, error) {
	stat, err := disk.Lstat(st.path(committedDir, id))
	return stat != nil, err
}

// settleAbandoned runs under the install lock. One destination on a broken
// filesystem must not stop the others, unless receipts are still to be moved.
func (st *Store) settleAbandoned(destination string) error {
	ids, err := disk.List(st.path(pendingDir))
	if err != nil {
		return err
	}
	slices.Sort(ids)
	for _, id := range ids {
		if !st.abandoned(id) {
			continue
		}
		t := &Transaction{Intent: Intent{ID: id}, store: st, disk: &st.Disk}
		committed, err := t.settle(destination)
		if err != nil && (t.concerns(destination) || committed && t.hasStagedRecords()) {
			return fmt.Errorf("cannot settle an interrupted change to %q: %w", t.Destination, t.explain(err))
		}
	}
	return nil
}

// concerns takes a transaction whose destination is unknown to concern any.
func (t *Transaction) concerns(destination string) bool {
	return t.Destination == "" || disk.Within(destination, t.Destination) || disk.Within(t.Destination, destination)
}

// settle ends an abandoned transaction, on behalf of a call for the destination.
func (t *Transaction) settle(destination string) (committed bool, err error) {
	var recorded Intent
	found, intentErr := disk.ReadRecord(t.path(intentFile), &recorded)
	if intentErr != nil && !errors.Is(intentErr, fault.Corrupt) {
		return false, intentErr
	}
	if found {
		recorded.ID = t.ID
		t.Intent = recorded
	} else if intentErr == nil {
		// It has either not begun or all but ended.
		return false, t.discard()
	}
	var journalErr error
	t.steps, t.journaled, journalErr = readJournal(t.path(journalFile))
	if journalErr != nil && !errors.Is(journalErr, fault.Corrupt) {
		return false, journalErr
	}
	if committed, err = t.store.Committed(t.ID); err != nil {
		return false, err
	}
	// A change whose journal is lost is kept all the same, so that a rollback says so.
	t.isRelease = found && (journalErr != nil || isRelease(t.steps))
	if !found {
		t.Dirs = dirsOf(t.steps)
	}
	switch {
	case committed:
		return true, t.Finish()
	case journalErr == nil:
		return false, t.Undo()
	case !t.concerns(destination):
		return false, nil // left for a call that will hear of it
	}
	if err := t.Undo(); err != nil {
		return false, err
	}
	return false, fault.Corrupt.Errorf("%w; old and new files may be mixed: install it again, and restart what uses it",
		journalErr)
}

func readJournal(path string) ([]Step, bool, error) {
	var recorded journalRecord
	found, err := disk.ReadRecord(path, &recorded)
	for i := range recorded.Steps {
		s := &recorded.Steps[i]
		if !filepath.IsAbs(s.Path) || s.Top < 0 || s.Top > i || !disk.Within(s.Path, recorded.Steps[s.Top].Path) {
			return nil, false, fault.Corrupt.Errorf("cannot read %s: step %d makes no sense", path, i)
		}
	}
	if err != nil {
		return nil, false, err
	}
	return recorded.Steps, found, nil
}

// abandoned reports whether the process of a pending transaction is gone.
func (st *Store) abandoned(id string) bool { return filelock.IsFree(st.path(pendingDir, id)) }
