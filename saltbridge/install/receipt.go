package install

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// stamp changes whenever a file does. It leaves out the device, whose number
// may differ after a reboot.
type stamp struct {
	Inode uint64 `json:"inode"`
	Size  int64  `json:"size"`
	Mtime int64  `json:"mtime"`
	Ctime int64  `json:"ctime"`
}

func stampOf(stat *unix.Stat_t) stamp {
	return stamp{Inode: stat.Ino, Size: stat.Size, Mtime: stat.Mtim.Nano(), Ctime: stat.Ctim.Nano()}
}

func stampOfFile(file *os.File) (stamp, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &stat)
	return stampOf(&stat), pathError("inspect", file.Name(), err)
}

// sameData ignores ctime, which a link or a rename moves too.
func (s stamp) sameData(other stamp) bool {
	return s.Inode == other.Inode && s.Size == other.Size && s.Mtime == other.Mtime
}

// outlastTick waits until the clock that stamps files has passed ctime. That
// clock moves every few milliseconds, and an edit within the same tick would
// leave the stamp as it is.
func outlastTick(ctime int64) {
	const longestTick = int64(20 * time.Millisecond)
	for range 40 {
		var now unix.Timespec
		if unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) != nil || now.Nano() > ctime || ctime-now.Nano() > longestTick {
			return
		}
		pause := unix.NsecToTimespec(longestTick / 40)
		_ = unix.Nanosleep(&pause, nil)
	}
}

// claim says that an owner wants a path.
type claim struct {
	Owner string `json:"owner"`
	Origin
}

// receipt says what a path held when it had this stamp. Only regular files
// have a stamp. Receipts are replaced, never changed in place.
type receipt struct {
	State
	Stamp stamp `json:"stamp,omitzero"`
	// Adopted is true when the path was found as wanted and never written, or
	// was the system's before it was written.
	Adopted bool    `json:"adopted,omitempty"`
	Claims  []claim `json:"claims"`
	// Maker is the owner whose install made the directory as its destination.
	// Such a receipt has no claims and counts as adopted, so clean leaves it alone.
	Maker string `json:"maker,omitempty"`
}

// others returns the claims that are not the owner's.
func (r *receipt) others(owner string) []claim {
	if r == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(r.Claims), func(c claim) bool { return c.Owner == owner })
}

func (r *receipt) claimedBy(owner string) bool {
	return r != nil && slices.ContainsFunc(r.Claims, func(c claim) bool { return c.Owner == owner })
}

// madeFor reports whether the path was written by an install, and nobody but
// the owner wants it.
func (r *receipt) madeFor(owner string) bool {
	return r.claimedBy(owner) && len(r.Claims) == 1 && !r.Adopted
}

func (r *receipt) equal(other *receipt) bool {
	if r == nil || other == nil {
		return r == other
	}
	return r.State == other.State && r.Stamp == other.Stamp && r.Adopted == other.Adopted &&
		r.Maker == other.Maker && slices.Equal(r.Claims, other.Claims)
}

// ledger holds the receipts of one resolved directory, by name. Destinations
// that overlap therefore see the same receipt for the same file.
type ledger struct {
	versioned
	Dir      string              `json:"dir"`
	Receipts map[string]*receipt `json:"receipts"`

	changed bool
	// damage, if set, is why the stored receipts were lost.
	damage error
}

// readLedger takes a damaged ledger as empty: its files are then hashed again,
// and the next commit replaces it.
func readLedger(path string) (*ledger, error) {
	var found ledger
	_, err := readRecord(path, &found)
	if errors.Is(err, ErrCorrupt) {
		found, err = ledger{damage: err, changed: true}, nil
	}
	if found.Receipts == nil {
		found.Receipts = map[string]*receipt{}
	}
	maps.DeleteFunc(found.Receipts, func(name string, r *receipt) bool {
		return r == nil || name == "." || !filepath.IsLocal(name) || filepath.Base(name) != name
	})
	return &found, err
}

// loss says what follows from the ledger's damage.
func (l *ledger) loss() string {
	return fmt.Sprintf("the receipts of %s are lost (%v); what was installed there earlier counts as found, "+
		"so clean will not remove it: remove by hand what is not wanted", l.Dir, l.damage)
}

// set replaces a receipt, or drops it when r is nil.
func (l *ledger) set(path string, r *receipt) {
	name := filepath.Base(path)
	if r.equal(l.Receipts[name]) {
		return
	}
	l.changed = true
	if r == nil {
		delete(l.Receipts, name)
	} else {
		l.Receipts[name] = r
	}
}

func (l *ledger) get(path string) *receipt { return l.Receipts[filepath.Base(path)] }
