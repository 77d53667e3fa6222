package install

import (
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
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
	versioned
	// ID sorts by time.
	ID          string `json:"id"`
	Destination string `json:"destination"`
	Owner       string `json:"owner,omitempty"`
	RunID       string `json:"run_id,omitempty"`
	// Undoes is the transaction that a rollback takes back.
	Undoes string `json:"undoes,omitempty"`
	// Dirs are the existing directories whose entries change.
	Dirs []string `json:"dirs"`
}

type journal struct {
	versioned
	Steps []step `json:"steps"`
}

// transaction is one attempt at a plan. Its process is alive for as long as
// its folder is locked.
type transaction struct {
	intent
	in    *Installer
	disk  *disk
	steps []step
	alive *os.File
	// journaled is true once a destination may have changed.
	journaled bool
}

func (in *Installer) newTransaction(purpose intent, steps []step) *transaction {
	purpose.ID = fmt.Sprintf("%016x%s", time.Now().UnixNano(), strings.ToLower(rand.Text()[:8]))
	dirs := map[string]bool{}
	for i := range steps {
		if steps[i].Top == i {
			dirs[filepath.Dir(steps[i].Path)] = true
		}
	}
	purpose.Dirs = slices.Sorted(maps.Keys(dirs))
	return &transaction{intent: purpose, in: in, disk: &in.disk, steps: steps}
}

func (t *transaction) path(name string) string { return t.in.path(pendingDir, t.ID, name) }

func (t *transaction) marker() string { return t.in.path(committedDir, t.ID) }

// keptFolder is where the last change to the destination is recorded.
func (t *transaction) keptFolder() string { return t.in.path(keptDir, key(t.Destination)) }

// keeps is true when the transaction becomes the destination's last change.
func (t *transaction) keeps() bool { return t.Undoes == "" && len(t.steps) > 0 }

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
func (t *transaction) claim() (err error) {
	if err := t.disk.mkdir(t.path("")); err != nil {
		return err
	}
	if t.alive, err = open(t.path(""), unix.O_RDONLY); err != nil {
		return err
	}
	return flock(t.alive, unix.LOCK_EX)
}

func (t *transaction) release() {
	if t.alive != nil {
		_ = t.alive.Close()
	}
}
