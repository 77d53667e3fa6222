package install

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
)

// Installer manages files with the records in one folder. It holds nothing in
// memory: any number of them, in any process, may share the folder.
type Installer struct {
	dir string
	// stateDir holds dir and saltbridge's other records. Nothing is installed in it.
	stateDir string
	disk     disk.Writer
	caller   Caller
}

// Caller is recorded with each change, for HandOver.
type Caller struct {
	// Job names the call, and State the Salt state that makes it, if any.
	Job, State string
	// Unreported names the state's earlier jobs whose changes it has yet to
	// report. Their kept copies outlast the caller's own change.
	Unreported []string
}

// For returns an installer that acts for the caller.
func (in *Installer) For(caller Caller) *Installer {
	acting := *in
	acting.caller = caller
	return &acting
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
	return &Installer{dir: resolved, stateDir: stateDir, disk: disk.Writer{Workers: 8}}, nil
}

func (in *Installer) path(elements ...string) string {
	return filepath.Join(in.dir, filepath.Join(elements...))
}

// key names the record that belongs to a resolved path.
func key(path string) string {
	sum := sha256.Sum256([]byte(path))
	return hex.EncodeToString(sum[:16])
}

func (in *Installer) makeFolders() error {
	for _, name := range []string{"", receiptsDir, committedDir, keptDir, pendingDir} {
		if err := in.makeFolder(in.path(name)); err != nil {
			return err
		}
	}
	return nil
}

func (in *Installer) makeFolder(path string) error {
	if parent := filepath.Dir(path); path != in.dir && parent != in.dir {
		if err := in.makeFolder(parent); err != nil {
			return err
		}
	}
	made, err := in.disk.EnsureDir(path)
	if made {
		return in.disk.Sync(filepath.Dir(path))
	}
	return err
}

// lock takes the one lock under which destinations and receipts change, and
// settles what dead processes left. The caller closes the file.
func (in *Installer) lock(ctx context.Context, destination string) (*os.File, error) {
	file, err := filelock.Whole(ctx, in.dir)
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("cannot get the install lock, which another install holds: %w", err)
	}
	if err != nil {
		return nil, err
	}
	if err := in.settleAbandoned(destination); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}
