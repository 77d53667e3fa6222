// Package journal changes files all or nothing, and keeps the installer's folder.
// It is given its steps, and decides nothing about what a path should hold.
//
// A Transaction is claimed under Store.Lock, staged without it, and committed
// under it again. Finish ends one that committed, and Undo one that did not. If
// its process dies, whoever next takes the lock does that. A finished one may
// stay as a KeptChange, from which a rollback is planned.
package journal

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"

	"saltbridge/saltbridge/filelock"
	"saltbridge/saltbridge/install/disk"
)

// The installer's folder holds these folders.
const (
	// receiptsDir has one ledger for each directory with managed entries.
	receiptsDir = "receipts"
	// pendingDir has one folder for each transaction that has not ended.
	pendingDir = "pending"
	// committedDir has an empty file for each recent transaction that
	// committed. Making that file is the commit.
	committedDir = "committed"
	// keptDir has the folder of each change that can be taken back.
	keptDir = "kept"
	// releasesDir has the folder of each named release.
	releasesDir = "releases"
	// originalsDir has a copy of each file that was on the host before an install replaced it.
	originalsDir = "originals"
	// rescuedDir has the originals that no receipt names any more. Only the user removes them.
	rescuedDir = "rescued"
)

// Store is the installer's folder. It holds nothing in memory: any number of
// them, in any process, may share the folder.
type Store struct {
	// Dir is absolute and resolved.
	Dir string
	// Disk makes every change, to the folder and to the host.
	Disk   disk.Writer
	Caller Caller
}

// Caller is recorded with each change, for HandOver.
type Caller struct {
	// Job names the call, and State the Salt state that makes it, if any.
	Job, State string
	// Unreported names the state's earlier jobs whose changes it has yet to
	// report. Their kept copies outlast the caller's own change.
	Unreported []string
}

func (st *Store) path(elements ...string) string {
	return filepath.Join(st.Dir, filepath.Join(elements...))
}

// key names the record that belongs to a resolved path.
func key(path string) string {
	sum := sha256.Sum256([]byte(path))
	return hex.EncodeToString(sum[:16])
}

// MakeFolders makes the folders that a transaction needs, durably.
func (st *Store) MakeFolders() error {
	for _, name := range []string{"", receiptsDir, committedDir, keptDir, pendingDir} {
		if err := st.makeFolder(st.path(name)); err != nil {
			return err
		}
	}
	return nil
}

func (st *Store) makeFolder(path string) error {
	if parent := filepath.Dir(path); path != st.Dir && parent != st.Dir {
		if err := st.makeFolder(parent); err != nil {
			return err
		}
	}
	made, err := st.Disk.EnsureDir(path)
	if made {
		return st.Disk.Sync(filepath.Dir(path))
	}
	return err
}

// Lock takes the one lock under which destinations and receipts change, and
// settles what dead processes left. The caller closes the file.
func (st *Store) Lock(ctx context.Context, destination string) (*os.File, error) {
	file, err := filelock.Whole(ctx, st.Dir)
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("cannot get the install lock, which another install holds: %w", err)
	}
	if err != nil {
		return nil, err
	}
	if err := st.settleAbandoned(destination); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}
