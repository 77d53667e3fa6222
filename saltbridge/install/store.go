package install

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// format is the version of every record in the installer's folder.
const format = 1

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
)

// Installer manages files with the records in one folder. It holds nothing in
// memory: any number of them, in any process, may share the folder.
type Installer struct {
	dir string
	// stateDir holds dir and saltbridge's other records. Nothing is installed in it.
	stateDir string
	disk     disk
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
	resolved, err := resolve(absolute)
	if err != nil {
		return nil, err
	}
	stateDir, err := resolve(filepath.Dir(absolute))
	if err != nil {
		return nil, err
	}
	return &Installer{dir: resolved, stateDir: stateDir, disk: disk{workers: 8}}, nil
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
		made, err := in.disk.ensureDir(in.path(name))
		if made {
			err = in.disk.sync(filepath.Dir(in.path(name)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// lock takes the one lock under which destinations and receipts change, and
// settles what dead processes left. The caller closes the file.
func (in *Installer) lock(ctx context.Context, destination string) (*os.File, error) {
	file, err := open(in.dir, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	locked := make(chan error, 1)
	go func() { locked <- flock(file, unix.LOCK_EX) }()
	select {
	case err = <-locked:
	case <-ctx.Done():
		go func() { <-locked; _ = file.Close() }()
		return nil, fmt.Errorf("cannot get the install lock, which another install holds: %w", ctx.Err())
	}
	if err == nil {
		err = in.settleAbandoned(destination)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

func flock(file *os.File, how int) error {
	for {
		if err := unix.Flock(int(file.Fd()), how); !errors.Is(err, unix.EINTR) {
			return pathError("lock", file.Name(), err)
		}
	}
}

// versioned begins every record.
type versioned struct {
	Format int `json:"format"`
}

func (v *versioned) version() *int { return &v.Format }

type record interface{ version() *int }

// writeRecord makes a new file, and leaves the sync to the caller.
func (d *disk) writeRecord(path string, value record) error {
	file, err := d.create(path)
	if err != nil {
		return err
	}
	*value.version() = format
	err = d.do("write", path, func() error {
		return json.NewEncoder(file).Encode(value)
	})
	return errors.Join(err, file.Close())
}

// rewriteRecord replaces a file, durably.
func (d *disk) rewriteRecord(path string, value record) error {
	next := path + ".new"
	if err := d.remove(next); err != nil {
		return err
	}
	if err := d.writeRecord(next, value); err != nil {
		return err
	}
	if err := d.sync(next); err != nil {
		return err
	}
	if err := d.replace(next, path); err != nil {
		return err
	}
	return d.sync(filepath.Dir(path))
}

// readRecord reports whether the file exists. A damaged one is ErrCorrupt.
func readRecord(path string, value record) (bool, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, pathError("read", path, err)
	}
	err = json.Unmarshal(text, value)
	switch found := *value.version(); {
	case found > format:
		return false, failf(ErrRefused, "cannot read %s: it has format %d, and this saltbridge knows only %d; upgrade saltbridge", path, found, format)
	case err != nil:
		return false, failf(ErrCorrupt, "cannot read %s: %w", path, err)
	case found < 1:
		return false, failf(ErrCorrupt, "cannot read %s: it names no format", path)
	}
	return true, nil
}
