package journal

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/install/disk"

	"golang.org/x/sys/unix"
)

// rememberedCommits is how many commits Committed can answer for.
const rememberedCommits = 2000

// Undo takes back a transaction that did not commit. It only renames and
// removes, and can be repeated from any point.
func (t *Transaction) Undo() error {
	// The marker is there if only its sync failed.
	if committed, err := t.store.Committed(t.ID); committed || err != nil {
		if err := errors.Join(err, t.disk.Remove(t.marker()), t.disk.Sync(t.store.path(committedDir))); err != nil {
			return err
		}
	}
	if err := t.checkMounts(); err != nil {
		return err
	}
	if t.journaled {
		for i := range slices.Backward(t.steps) {
			if err := t.undoStep(i); err != nil {
				return err
			}
		}
		if err := t.disk.SyncRemaining(t.Dirs); err != nil {
			return err
		}
	}
	if err := t.removeTemporaries(); err != nil {
		return err
	}
	// Staging gave the kept copies their privileges back.
	for _, folder := range t.spentFolders() {
		c := &KeptChange{folder: folder}
		if err := errors.Join(c.Load(), t.dropPrivileges(folder, c.Steps)); err != nil {
			return err
		}
	}
	return t.discard()
}

// undoStep leaves alone whatever another program has put at the path since.
func (t *Transaction) undoStep(i int) error {
	s := &t.steps[i]
	now, err := disk.Lstat(s.Path)
	if err != nil {
		return err
	}
	if s.Adjusts() {
		if now == nil || disk.Describe(now).Kind != disk.Dir {
			return nil
		}
		return t.disk.SetAttributesAt(s.Path, s.Old)
	}
	published := s.New != nil && s.staged(now)
	if published && !s.swaps() {
		if err := t.disk.Remove(s.Path); errors.Is(err, unix.ENOTEMPTY) {
			return nil
		} else if err != nil {
			return err
		}
	}
	if s.Old.Is(disk.Dir) && now != nil && !published {
		// The directory may have been caught while it was emptied.
		return disk.IgnoreAbsent(t.moveTemporaries(t.asidePath(i), s.Path))
	}
	if s.Old == nil || now != nil && !published {
		return nil
	}
	return disk.IgnoreAbsent(t.disk.Replace(t.asidePath(i), s.Path))
}

// Finish completes a transaction that committed. It can be repeated from any point.
func (t *Transaction) Finish() error {
	if err := t.activateLedgers(); err != nil {
		return err
	}
	if err := t.activateStore(); err != nil {
		return err
	}
	if err := t.checkMounts(); err != nil {
		return err
	}
	if err := t.removeTemporaries(); err != nil {
		return err
	}
	if err := errors.Join(t.store.forgetOldCommits(), t.forget()); err != nil {
		return err
	}
	if !t.keeps() {
		if err := errors.Join(t.markUndone(), t.markReported()); err != nil {
			return err
		}
		return t.discard()
	}
	if err := t.dropOutdated(); err != nil {
		return err
	}
	if err := t.dropPrivileges(t.path(""), t.steps); err != nil {
		return err
	}
	if err := t.disk.Move(t.path(""), t.keptFolder()); err != nil {
		return err
	}
	return t.disk.Sync(t.store.path(keptDir), t.store.path(pendingDir))
}

// hasStagedRecords is true while the commit has yet to put some records in force.
func (t *Transaction) hasStagedRecords() bool {
	names, _ := disk.List(t.path(""))
	return slices.ContainsFunc(names, func(name string) bool {
		return strings.HasPrefix(name, ledgerPrefix) || strings.HasPrefix(name, storePrefix)
	})
}

func (t *Transaction) activateLedgers() error {
	paths, err := t.pathsWithPrefix(ledgerPrefix)
	if err != nil {
		return err
	}
	for _, staged := range paths {
		if err := t.activateLedger(staged, t.store.path(receiptsDir, strings.TrimPrefix(filepath.Base(staged), ledgerPrefix))); err != nil {
			return err
		}
	}
	return t.disk.Sync(t.store.path(receiptsDir))
}

// activateLedger never puts an empty file in force, which would read as damage.
func (t *Transaction) activateLedger(staged, path string) error {
	if stat, _ := disk.Lstat(staged); stat == nil || stat.Size > 0 {
		return t.disk.Replace(staged, path)
	}
	if err := t.disk.Remove(path); err != nil {
		return err
	}
	return t.disk.Remove(staged)
}

// removeTemporaries removes the transaction's temporaries, durably.
func (t *Transaction) removeTemporaries() error {
	var swept []string
	for _, dir := range t.Dirs {
		names, err := disk.List(dir)
		if err != nil {
			return err
		}
		names = slices.DeleteFunc(names, func(name string) bool { return !t.isTemporary(name) })
		for _, name := range names {
			if err := t.disk.RemoveTree(filepath.Join(dir, name)); err != nil {
				return err
			}
		}
		if len(names) > 0 {
			swept = append(swept, dir)
		}
	}
	return t.disk.SyncRemaining(swept)
}

// dropPrivileges takes setuid, setgid and capabilities from the kept copies in a
// folder. The journal remembers them.
func (t *Transaction) dropPrivileges(folder string, steps []Step) error {
	for i := range steps {
		if old := steps[i].Old; old.Is(disk.File) && (old.Privileged() || steps[i].Released().Privileged()) {
			harmless := &disk.State{Mode: old.Mode &^ 0o6000, UID: -1, GID: -1}
			if err := disk.IgnoreAbsent(t.disk.SetAttributesAt(filepath.Join(folder, keptName(i)), harmless)); err != nil {
				return err
			}
		}
	}
	return nil
}

// discard ends the transaction: without its intent, the rest is only litter.
func (t *Transaction) discard() error {
	if err := t.disk.Remove(t.path(intentFile)); err != nil {
		return err
	}
	if err := t.disk.RemoveTree(t.path("")); err != nil {
		return err
	}
	return t.disk.Sync(t.store.path(pendingDir))
}

func (st *Store) forgetOldCommits() error {
	ids, err := disk.List(st.path(committedDir))
	if err != nil || len(ids) <= rememberedCommits {
		return err
	}
	slices.Sort(ids)
	for _, id := range ids[:len(ids)-rememberedCommits] {
		pending, err := disk.Lstat(st.path(pendingDir, id))
		if err == nil && pending == nil {
			err = st.Disk.Remove(st.path(committedDir, id))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
