package install

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"saltbridge/saltbridge/filelock"
	"saltbridge/saltbridge/install/disk"
)

const temporaryPrefix = ".saltbridge-"

// A transaction's folder holds these, and kept copies named by their step.
const (
	// intentFile is durable before the first temporary is made.
	intentFile = "intent"
	// journalFile is durable before the first rename.
	journalFile = "journal"
	// reserveFile holds the space that a rollback needs for its own records.
	reserveFile = "reserve"
	// ledgerPrefix marks the ledgers that the commit puts in force. An empty
	// one removes its ledger.
	ledgerPrefix = "ledger-"
)

// intent says what a transaction is for, and where its temporaries lie.
type intent struct {
	disk.Versioned
	// ID sorts by time.
	ID          string `json:"id"`
	Destination string `json:"destination"`
	// Written is the destination before its links were resolved.
	Written string `json:"written,omitempty"`
	Owner   string `json:"owner,omitempty"`
	// RunID is the run that made the change, or was handed it.
	RunID string `json:"run_id,omitempty"`
	// Job, State and Unreported are those of Caller.
	Job        string   `json:"job,omitempty"`
	State      string   `json:"state,omitempty"`
	Unreported []string `json:"unreported,omitempty"`
	// Undoes is the newest transaction that a rollback takes back, and Reverts
	// names the kept folders of them all.
	Undoes  string   `json:"undoes,omitempty"`
	Reverts []string `json:"reverts,omitempty"`
	// Returns is the release that goes to another revision.
	Returns    string `json:"returns,omitempty"`
	Uninstalls bool   `json:"uninstalls,omitempty"`
	// Forgets names the kept folders that go with the commit.
	Forgets []string `json:"forgets,omitempty"`
	// Dirs are the existing directories whose entries change, and Mounts their filesystems.
	Dirs   []string     `json:"dirs"`
	Mounts []disk.Mount `json:"mounts,omitempty"`
}

type journal struct {
	disk.Versioned
	Steps []step `json:"steps"`
}

// transaction is one attempt at a plan. Its process is alive for as long as
// its folder is locked.
type transaction struct {
	intent
	in    *Installer
	disk  *disk.Writer
	steps []step
	alive *os.File
	// journaled is true once a destination may have changed.
	journaled bool
	// isRelease is false when the steps only repair drift.
	isRelease bool
}

func (in *Installer) newTransaction(purpose intent, steps []step) *transaction {
	purpose.ID = in.newID()
	purpose.Job, purpose.State, purpose.Unreported = in.caller.Job, in.caller.State, in.caller.Unreported
	purpose.Dirs = dirsOf(steps)
	purpose.Mounts = disk.MountsOf(purpose.Dirs)
	return &transaction{intent: purpose, in: in, disk: &in.disk, steps: steps, isRelease: isRelease(steps)}
}

// timeDigits is how many hexadecimal digits of an ID are its time in nanoseconds.
const timeDigits = 16

// newID sorts after that of each kept change, even if the clock was set back.
func (in *Installer) newID() string {
	moment := time.Now().UnixNano()
	names, _ := disk.List(in.path(keptDir)) // finish fails if it cannot be read
	for _, name := range names {
		_, id, _ := strings.Cut(name, "-")
		moment = max(moment, timeOfID(id)+1)
	}
	return fmt.Sprintf("%0*x%s", timeDigits, moment, strings.ToLower(rand.Text()[:8]))
}

// timeOfID returns zero for an ID that is lost.
func timeOfID(id string) int64 {
	moment, _ := strconv.ParseInt(id[:min(len(id), timeDigits)], 16, 64)
	return moment
}

func dirsOf(steps []step) []string {
	dirs := map[string]bool{}
	for i := range steps {
		if steps[i].Top == i {
			dirs[filepath.Dir(steps[i].Path)] = true
		}
	}
	return slices.Sorted(maps.Keys(dirs))
}

func (t *transaction) path(name string) string { return t.in.path(pendingDir, t.ID, name) }

func (t *transaction) marker() string { return t.in.path(committedDir, t.ID) }

// keptFolder is where the transaction's folder goes, if it keeps.
func (t *transaction) keptFolder() string { return t.in.path(keptDir, key(t.Destination)+"-"+t.ID) }

// keeps is true when the transaction can be taken back.
func (t *transaction) keeps() bool { return t.Undoes == "" && t.Returns == "" && t.isRelease }

// revertedFolders are the kept folders of the changes that a rollback takes back.
func (t *transaction) revertedFolders() []string {
	if t.Undoes != "" && len(t.Reverts) == 0 {
		return []string{t.in.path(keptDir, key(t.Destination))}
	}
	return t.keptFolders(t.Reverts)
}

// spentFolders are the kept folders whose copies and reserves the transaction may use up.
func (t *transaction) spentFolders() []string {
	return append(t.revertedFolders(), t.keptFolders(t.Forgets)...)
}

func (t *transaction) keptFolders(names []string) (folders []string) {
	for _, name := range names {
		folders = append(folders, t.in.path(keptDir, filepath.Base(name)))
	}
	return folders
}

// freeReserves frees the space that was set aside for a rollback's records.
func (t *transaction) freeReserves() error {
	for _, folder := range t.spentFolders() {
		if err := t.disk.Remove(filepath.Join(folder, reserveFile)); err != nil {
			return err
		}
	}
	return nil
}

func keptName(step int) string { return strconv.Itoa(step) }

// stagedPath is where step i's new inode waits. A new directory waits whole,
// under one temporary name, so that a single rename puts it in place.
func (t *transaction) stagedPath(i int) string {
	top := t.steps[i].Top
	topPath := t.steps[top].Path
	return filepath.Join(filepath.Dir(topPath), temporaryPrefix+t.ID+"-"+strconv.Itoa(top)) + t.steps[i].Path[len(topPath):]
}

// asidePath is where step i's old inode waits until the commit. Undoing needs
// only a rename from there, and so no space.
func (t *transaction) asidePath(i int) string {
	return filepath.Join(filepath.Dir(t.steps[i].Path), temporaryPrefix+t.ID+"-"+strconv.Itoa(i)+".old")
}

// claim makes the transaction's folder. The caller holds the install lock, so
// that nobody takes the folder for abandoned before it is locked.
func (t *transaction) claim(ctx context.Context) (err error) {
	if err := t.disk.Mkdir(t.path("")); err != nil {
		return err
	}
	t.alive, err = filelock.Whole(ctx, t.path(""))
	return err
}

func (t *transaction) release() {
	if t.alive != nil {
		_ = t.alive.Close()
	}
}

func (i *intent) isTemporary(name string) bool { return strings.HasPrefix(name, temporaryPrefix+i.ID) }

// checkMounts fails while a filesystem that the transaction wrote to is not there.
func (i *intent) checkMounts() error {
	for _, m := range i.Mounts {
		// The directory may have been moved to another disk, with all that it held.
		if names, _ := disk.List(m.Dir); slices.ContainsFunc(names, i.isTemporary) {
			continue
		}
		if err := m.Check(); err != nil {
			return err
		}
	}
	return nil
}
