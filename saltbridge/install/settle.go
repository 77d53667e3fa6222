package install

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// Settle finishes or undoes the transactions of dead processes, and clears
// their temporaries. It fails only for those that concern the destination.
// When there are none, it neither locks nor writes.
func (in *Installer) Settle(ctx context.Context, destination string) error {
	ids, err := list(in.path(pendingDir))
	if err != nil || !slices.ContainsFunc(ids, in.abandoned) {
		return err
	}
	root, err := resolveParent(destination)
	if err != nil {
		return err
	}
	lock, err := in.lock(ctx, root)
	if err != nil {
		return err
	}
	return lock.Close()
}

// Committed reports whether the transaction that Hooks.Begin named took effect.
func (in *Installer) Committed(id string) (bool, error) {
	stat, err := lstat(in.path(committedDir, id))
	return stat != nil, err
}

// abandoned only peeks. Its shared lock cannot make another peek fail.
func (in *Installer) abandoned(id string) bool {
	folder, err := open(in.path(pendingDir, id), unix.O_RDONLY)
	if err != nil {
		return false
	}
	defer folder.Close()
	return flock(folder, unix.LOCK_SH|unix.LOCK_NB) == nil
}

// settleAbandoned runs under the install lock. One destination on a broken
// filesystem must not stop the others, unless receipts are still to be moved.
func (in *Installer) settleAbandoned(destination string) error {
	ids, err := list(in.path(pendingDir))
	if err != nil {
		return err
	}
	slices.Sort(ids)
	for _, id := range ids {
		if !in.abandoned(id) {
			continue
		}
		t := &transaction{intent: intent{ID: id}, in: in, disk: &in.disk}
		committed, err := t.settle()
		ledgers, _ := t.stagedLedgers()
		overlaps := within(destination, t.Destination) || within(t.Destination, destination)
		if err != nil && (overlaps || committed && len(ledgers) > 0) {
			return fmt.Errorf("cannot settle an interrupted change to %q: %w", t.Destination, err)
		}
	}
	return nil
}

// settle ends an abandoned transaction. One whose intent is missing or cut
// short has either not begun or all but ended.
func (t *transaction) settle() (committed bool, err error) {
	var recorded intent
	found, err := readRecord(t.path(intentFile), &recorded)
	if err != nil && !errors.Is(err, ErrCorrupt) {
		return false, err
	}
	if !found {
		return false, t.discard()
	}
	recorded.ID = t.ID
	t.intent = recorded
	if t.steps, t.journaled, err = readJournal(t.path(journalFile)); err != nil {
		return false, err
	}
	if committed, err = t.in.Committed(t.ID); err != nil {
		return false, err
	}
	if committed {
		return true, t.finish()
	}
	return false, t.undo()
}

func readJournal(path string) ([]step, bool, error) {
	var recorded journal
	found, err := readRecord(path, &recorded)
	for i := range recorded.Steps {
		s := &recorded.Steps[i]
		if !filepath.IsAbs(s.Path) || s.Top < 0 || s.Top > i || !within(s.Path, recorded.Steps[s.Top].Path) {
			return nil, false, failf(ErrCorrupt, "cannot read %s: step %d makes no sense", path, i)
		}
	}
	return recorded.Steps, found, err
}
