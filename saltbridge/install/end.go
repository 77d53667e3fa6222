package install

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// rememberedCommits is how many commits Committed can answer for.
const rememberedCommits = 2000

// undo takes back a transaction that did not commit. It only renames and
// removes, and can be repeated from any point.
func (t *transaction) undo() error {
	// The marker is there if only its sync failed.
	if committed, err := t.in.Committed(t.ID); committed || err != nil {
		if err := errors.Join(err, t.disk.remove(t.marker()), t.disk.sync(t.in.path(committedDir))); err != nil {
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
		if err := t.disk.syncRemaining(t.Dirs); err != nil {
			return err
		}
	}
	if err := t.sweep(); err != nil {
		return err
	}
	// Staging gave the kept copies their privileges back.
	for _, folder := range t.revertedFolders() {
		c := &keptChange{folder: folder}
		if err := errors.Join(c.load(), t.disarm(folder, c.steps)); err != nil {
			return err
		}
	}
	return t.discard()
}

// undoStep leaves alone whatever another program has put at the path since.
func (t *transaction) undoStep(i int) error {
	s := &t.steps[i]
	now, err := lstat(s.Path)
	if err != nil {
		return err
	}
	if s.adjusts() {
		if now == nil || shallow(now).Kind != Dir {
			return nil
		}
		return t.disk.setAttributesAt(s.Path, s.Old)
	}
	published := s.New != nil && s.staged(now)
	if published && !s.swaps() {
		if err := t.disk.remove(s.Path); errors.Is(err, unix.ENOTEMPTY) {
			return nil
		} else if err != nil {
			return err
		}
	}
	if s.Old.is(Dir) && now != nil && !published {
		// The directory may have been caught while it was emptied.
		return ignoreAbsent(t.moveTemporaries(t.asidePath(i), s.Path))
	}
	if s.Old == nil || now != nil && !published {
		return nil
	}
	return ignoreAbsent(t.disk.replace(t.asidePath(i), s.Path))
}

// finish completes a transaction that committed. It can be repeated from any point.
func (t *transaction) finish() error {
	if err := t.enactLedgers(); err != nil {
		return err
	}
	if err := t.checkMounts(); err != nil {
		return err
	}
	if err := t.sweep(); err != nil {
		return err
	}
	if err := t.in.forgetOldCommits(); err != nil {
		return err
	}
	if !t.keeps() {
		if err := t.markUndone(); err != nil {
			return err
		}
		return t.discard()
	}
	if err := t.dropOutdated(); err != nil {
		return err
	}
	if err := t.disarm(t.path(""), t.steps); err != nil {
		return err
	}
	if err := t.disk.move(t.path(""), t.keptFolder()); err != nil {
		return err
	}
	return t.disk.sync(t.in.path(keptDir), t.in.path(pendingDir))
}

func (t *transaction) stagedLedgers() ([]string, error) {
	names, err := list(t.path(""))
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, ledgerPrefix) }), err
}

func (t *transaction) enactLedgers() error {
	names, err := t.stagedLedgers()
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := t.enactLedger(t.path(name), t.in.path(receiptsDir, strings.TrimPrefix(name, ledgerPrefix))); err != nil {
			return err
		}
	}
	return t.disk.sync(t.in.path(receiptsDir))
}

// enactLedger never puts an empty file in force, which would read as damage.
func (t *transaction) enactLedger(staged, path string) error {
	if stat, _ := lstat(staged); stat == nil || stat.Size > 0 {
		return t.disk.replace(staged, path)
	}
	if err := t.disk.remove(path); err != nil {
		return err
	}
	return t.disk.remove(staged)
}

// sweep removes the transaction's temporaries, durably.
func (t *transaction) sweep() error {
	var swept []string
	for _, dir := range t.Dirs {
		names, err := list(dir)
		if err != nil {
			return err
		}
		names = slices.DeleteFunc(names, func(name string) bool { return !t.isTemporary(name) })
		for _, name := range names {
			if err := t.disk.removeTree(filepath.Join(dir, name)); err != nil {
				return err
			}
		}
		if len(names) > 0 {
			swept = append(swept, dir)
		}
	}
	return t.disk.syncRemaining(swept)
}

// disarm takes setuid, setgid and capabilities from the kept copies in a
// folder. The journal remembers them.
func (t *transaction) disarm(folder string, steps []step) error {
	for i := range steps {
		if old := steps[i].Old; old.is(File) && (old.privileged() || steps[i].released().privileged()) {
			harmless := &State{Mode: old.Mode &^ 0o6000, UID: -1, GID: -1}
			if err := ignoreAbsent(t.disk.setAttributesAt(filepath.Join(folder, keptName(i)), harmless)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *State) privileged() bool { return s.Mode&0o6000 != 0 || s.Capabilities != "" }

// discard ends the transaction: without its intent, the rest is only litter.
func (t *transaction) discard() error {
	if err := t.disk.remove(t.path(intentFile)); err != nil {
		return err
	}
	if err := t.disk.removeTree(t.path("")); err != nil {
		return err
	}
	return t.disk.sync(t.in.path(pendingDir))
}

func (in *Installer) forgetOldCommits() error {
	ids, err := list(in.path(committedDir))
	if err != nil || len(ids) <= rememberedCommits {
		return err
	}
	slices.Sort(ids)
	for _, id := range ids[:len(ids)-rememberedCommits] {
		pending, err := lstat(in.path(pendingDir, id))
		if err == nil && pending == nil {
			err = in.disk.remove(in.path(committedDir, id))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
