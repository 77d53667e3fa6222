package journal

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

// TemporaryPrefix begins the name of each temporary beside a destination.
const TemporaryPrefix = ".saltbridge-"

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

// Intent says what a transaction is for, and where its temporaries lie.
type Intent struct {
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

type journalRecord struct {
	disk.Versioned
	Steps []Step `json:"steps"`
}

// Transaction is one attempt at a plan. Its process is alive for as long as
// its folder is locked.
type Transaction struct {
	Intent
	store *Store
	disk  *disk.Writer
	steps []Step
	alive *os.File
	// staging makes the staged inodes durable.
	staging *disk.Batch
	// journaled is true once a destination may have changed.
	journaled bool
	// isRelease is false when the steps only repair drift.
	isRelease bool
}

// NewTransaction gives the steps an ID, and writes nothing.
func (st *Store) NewTransaction(purpose Intent, steps []Step) *Transaction {
	purpose.ID = st.newID()
	purpose.Job, purpose.State, purpose.Unreported = st.Caller.Job, st.Caller.State, st.Caller.Unreported
	purpose.Dirs = dirsOf(steps)
	purpose.Mounts = disk.MountsOf(purpose.Dirs)
	return &Transaction{Intent: purpose, store: st, disk: &st.Disk, steps: steps, isRelease: isRelease(steps)}
}

// timeDigits is how many hexadecimal digits of an ID are its time in nanoseconds.
const timeDigits = 16

// newID sorts after that of each kept change, even if the clock was set back.
func (st *Store) newID() string {
	moment := time.Now().UnixNano()
	names, _ := disk.List(st.path(keptDir)) // Finish fails if it cannot be read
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

func dirsOf(steps []Step) []string {
	dirs := map[string]bool{}
	for i := range steps {
		if steps[i].Top == i {
			dirs[filepath.Dir(steps[i].Path)] = true
		}
	}
	return slices.Sorted(maps.Keys(dirs))
}

func (t *Transaction) path(name string) string { return t.store.path(pendingDir, t.ID, name) }

func (t *Transaction) marker() string { return t.store.path(committedDir, t.ID) }

// keptFolder is where the transaction's folder goes, if it keeps.
func (t *Transaction) keptFolder() string { return t.store.path(keptDir, key(t.Destination)+"-"+t.ID) }

// keeps is true when the transaction can be taken back.
func (t *Transaction) keeps() bool { return t.Undoes == "" && t.Returns == "" && t.isRelease }

// revertedFolders are the kept folders of the changes that a rollback takes back.
func (t *Transaction) revertedFolders() []string {
	if t.Undoes != "" && len(t.Reverts) == 0 {
		return []string{t.store.path(keptDir, key(t.Destination))}
	}
	return t.keptFolders(t.Reverts)
}

// spentFolders are the kept folders whose copies and reserves the transaction may use up.
func (t *Transaction) spentFolders() []string {
	return append(t.revertedFolders(), t.keptFolders(t.Forgets)...)
}

func (t *Transaction) keptFolders(names []string) (folders []string) {
	for _, name := range names {
		folders = append(folders, t.store.path(keptDir, filepath.Base(name)))
	}
	return folders
}

// FreeReserves frees the space that was set aside for a rollback's records.
func (t *Transaction) FreeReserves() error {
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
func (t *Transaction) stagedPath(i int) string {
	top := t.steps[i].Top
	topPath := t.steps[top].Path
	dir, _ := filepath.Split(topPath)
	return dir + TemporaryPrefix + t.ID + "-" + strconv.Itoa(top) + t.steps[i].Path[len(topPath):]
}

// asidePath is where step i's old inode waits until the commit. Undoing needs
// only a rename from there, and so no space.
func (t *Transaction) asidePath(i int) string {
	return filepath.Join(filepath.Dir(t.steps[i].Path), TemporaryPrefix+t.ID+"-"+strconv.Itoa(i)+".old")
}

// Claim makes the transaction's folder. The caller holds the install lock, so
// that nobody takes the folder for abandoned before it is locked.
func (t *Transaction) Claim(ctx context.Context) (err error) {
	if err := t.disk.Mkdir(t.path("")); err != nil {
		return err
	}
	t.alive, err = filelock.Whole(ctx, t.path(""))
	return err
}

// Close gives up the claim. Whoever next takes the lock settles what has not ended.
func (t *Transaction) Close() {
	if t.staging != nil {
		t.staging.Close()
	}
	if t.alive != nil {
		_ = t.alive.Close()
	}
}

func (i *Intent) isTemporary(name string) bool { return strings.HasPrefix(name, TemporaryPrefix+i.ID) }

// checkMounts fails while a filesystem that the transaction wrote to is not there.
func (i *Intent) checkMounts() error {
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
