package journal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/receipt"

	"golang.org/x/sys/unix"
)

// Commit runs under the install lock. When it fails, Undo restores everything.
// The steps are those that were staged, as the look under the lock found them.
func (t *Transaction) Commit(ctx context.Context, steps []Step, records *Records) error {
	for i := range steps {
		steps[i].Staged = t.steps[i].Staged
	}
	t.steps = steps
	if err := t.stageStore(ctx, records); err != nil {
		return err
	}
	if len(t.steps) > 0 {
		if err := t.prepare(ctx); err != nil {
			return err
		}
		if err := t.publish(ctx); err != nil {
			return err
		}
		if err := t.verify(records); err != nil {
			return err
		}
	}
	if err := t.disk.SyncRemaining(slices.Sorted(maps.Keys(records.Restamped))); err != nil {
		return err
	}
	if err := t.writeLedgers(records); err != nil {
		return err
	}
	marker, err := t.disk.Create(t.marker())
	if err != nil {
		return err
	}
	_ = marker.Close()
	return t.disk.Sync(t.marker(), t.store.path(committedDir))
}

// prepare makes durable all that undoing and rolling back will need.
func (t *Transaction) prepare(ctx context.Context) error {
	draftJournal := t.path(journalFile + ".new")
	unsynced := append([]string{draftJournal}, t.Dirs...)
	replaced := 0
	for i := range t.steps {
		if t.keeps() && t.steps[i].Old.Is(disk.File) {
			replaced++
		}
	}
	batch := t.disk.NewBatch(replaced, append([]string{t.path("")}, t.Dirs...)...)
	defer batch.Close()
	for i := range t.steps {
		s := &t.steps[i]
		if t.keeps() && s.Old.Is(disk.File) {
			if err := t.keep(ctx, i); err != nil {
				return fmt.Errorf("cannot keep a copy of %s: %w", s.Path, err)
			}
			unsynced = append(unsynced, t.path(keptName(i)))
		}
		if s.swaps() {
			if err := t.disk.Link(s.Path, t.asidePath(i)); err != nil {
				return explainReplace(s.Path, err)
			}
		}
	}
	if err := disk.WriteList(t.disk, draftJournal, "steps", t.steps); err != nil {
		return err
	}
	if err := errors.Join(t.staging.Wait(), batch.Sync(unsynced...)); err != nil {
		return err
	}
	t.journaled = true
	if err := t.disk.Move(draftJournal, t.path(journalFile)); err != nil {
		return err
	}
	return t.disk.Sync(t.path(""))
}

// explainReplace names the usual causes, which the kernel's words hide.
func explainReplace(path string, err error) error {
	switch {
	case errors.Is(err, unix.EXDEV):
		return fault.Refused.Errorf("cannot replace %s: it is a mount point", path)
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("%w; it may be immutable, another user's, or on a filesystem without hard links",
			disk.PathError("replace", path, err))
	}
	return disk.PathError("replace", path, err)
}

// keep saves step i's old file. A link costs nothing and lets a rollback work
// on a full disk, but a file with other names could be changed through them.
func (t *Transaction) keep(ctx context.Context, i int) error {
	s, path := &t.steps[i], t.path(keptName(i))
	if s.OldLinks == 1 && t.disk.Link(s.Path, path) == nil {
		return nil
	}
	source, err := disk.Open(s.Path, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := t.disk.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return t.disk.Fill(ctx, file, source, s.Old, func(int64) {})
}

// publish renames the steps into place.
func (t *Transaction) publish(ctx context.Context) error {
	for i := range t.steps {
		if ctx.Err() != nil {
			return disk.PathError("put in place", t.steps[i].Path, ctx.Err())
		}
		if t.steps[i].Top != i {
			continue
		}
		if err := t.publishStep(i); err != nil {
			return err
		}
	}
	return t.disk.SyncRemaining(t.Dirs)
}

func (t *Transaction) publishStep(i int) error {
	s := &t.steps[i]
	switch {
	case s.Adjusts():
		return t.disk.SetAttributesAt(s.Path, s.New)
	case s.swaps():
		return t.disk.Replace(t.stagedPath(i), s.Path)
	}
	if s.Old != nil {
		if err := t.setAside(i); err != nil {
			return err
		}
	}
	if s.New == nil {
		return nil
	}
	return t.disk.Move(t.stagedPath(i), s.Path)
}

// verify checks what the renames left, and stamps the receipts with it.
func (t *Transaction) verify(records *Records) error {
	path := func(i int) string {
		if t.steps[i].New == nil {
			return ""
		}
		return t.steps[i].Path
	}
	return disk.LstatEach(len(t.steps), path, func(i int, stat *unix.Stat_t) error {
		s := &t.steps[i]
		if s.Makes() && !s.staged(stat) || stat == nil {
			return fault.Conflict.Errorf("%s was changed by another program while it was being installed", s.Path)
		}
		now := disk.Describe(stat)
		if now.Mode != s.New.Mode || now.UID != s.New.UID || now.GID != s.New.GID {
			return fault.Refused.Errorf("the filesystem gave %s the mode %04o and the owner %d:%d, not %04o and %d:%d",
				s.Path, now.Mode, now.UID, now.GID, s.New.Mode, s.New.UID, s.New.GID)
		}
		if ledger := records.Ledgers[filepath.Dir(s.Path)]; ledger != nil && s.New.Is(disk.File) {
			ledger.Stamp(s.Path, s.New, now.Stamp)
		}
		return nil
	})
}

// staged reports whether stat, which may be nil, is the inode made for the step.
func (s *Step) staged(stat *unix.Stat_t) bool {
	if stat == nil || disk.Describe(stat).Kind != s.New.Kind {
		return false
	}
	return s.New.Is(disk.Dir) && stat.Ino == s.Staged.Inode || s.Staged.SameData(disk.StampOf(stat))
}

// writeLedgers stages the new receipts, and the reserve for a rollback.
func (t *Transaction) writeLedgers(records *Records) error {
	var unsynced []string
	var newest int64
	ledgers := records.ChangedLedgers()
	batch := t.disk.NewBatch(len(ledgers), t.path(""))
	defer batch.Close()
	for _, ledger := range ledgers {
		unsynced = append(unsynced, t.path(ledgerPrefix+key(ledger.Dir)))
		for _, r := range ledger.Receipts {
			newest = max(newest, r.Stamp.Ctime)
		}
	}
	if err := t.disk.Each(len(ledgers), func(i int) error { return t.writeLedger(unsynced[i], ledgers[i]) }); err != nil {
		return err
	}
	if t.keeps() {
		if err := t.reserveForRollback(unsynced, len(records.Releases)); err != nil {
			return err
		}
	}
	defer disk.AwaitTick(newest)
	return batch.Sync(append(unsynced, t.path(""))...)
}

func (t *Transaction) writeLedger(path string, ledger *receipt.Ledger) error {
	if len(ledger.Receipts) > 0 {
		ledger.Mounts = disk.MountsOf([]string{ledger.Dir})
		return t.disk.WriteRecord(path, ledger)
	}
	file, err := t.disk.Create(path)
	if err != nil {
		return err
	}
	return file.Close()
}

// reserveForRollback sets aside twice what this transaction's records take,
// and room for the directories that it removes.
func (t *Transaction) reserveForRollback(ledgers []string, releases int) error {
	const block = 4096
	size := int64(16*block) * int64(1+releases)
	for _, path := range append([]string{t.path(intentFile), t.path(journalFile)}, ledgers...) {
		stat, err := disk.Lstat(path)
		if stat == nil {
			return errors.Join(err, disk.PathError("find", path, unix.ENOENT))
		}
		size += 2*stat.Size + block
	}
	for i := range t.steps {
		if s := &t.steps[i]; s.Old != nil && !s.swaps() {
			size += block
		}
	}
	return t.disk.Reserve(t.path(reserveFile), size)
}
