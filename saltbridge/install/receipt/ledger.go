package receipt

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
)

// Ledger holds the receipts of one resolved directory, by name. Destinations
// that overlap therefore see the same receipt for the same file.
type Ledger struct {
	disk.Versioned
	Dir      string              `json:"dir"`
	Receipts map[string]*Receipt `json:"receipts"`
	// Mounts has the filesystem that Dir was on when the ledger was written, if that is known.
	Mounts []disk.Mount `json:"mounts,omitempty"`

	// Changed is true once the ledger differs from the stored one.
	Changed bool `json:"-"`
	// damage, if set, is why the stored receipts were lost.
	Damage error `json:"-"`
}

// ReadLedger takes a damaged ledger as empty: its files are then hashed again,
// and the next commit replaces it.
func ReadLedger(path string) (*Ledger, error) {
	var found Ledger
	_, err := disk.ReadRecord(path, &found)
	if errors.Is(err, fault.Corrupt) {
		found, err = Ledger{Damage: err, Changed: true}, nil
	}
	if found.Receipts == nil {
		found.Receipts = map[string]*Receipt{}
	}
	maps.DeleteFunc(found.Receipts, func(name string, r *Receipt) bool {
		return r == nil || name == "." || !filepath.IsLocal(name) || filepath.Base(name) != name
	})
	return &found, err
}

// Loss says what follows from the ledger's damage.
func (l *Ledger) Loss() string {
	return fmt.Sprintf("the receipts of %s are lost (%v); what was installed there earlier counts as found, "+
		"so clean will not remove it: remove by hand what is not wanted", l.Dir, l.Damage)
}

// Set replaces a receipt, or drops it when r is nil.
func (l *Ledger) Set(path string, r *Receipt) {
	name := filepath.Base(path)
	if r.equal(l.Receipts[name]) {
		return
	}
	l.Changed = true
	if r == nil {
		delete(l.Receipts, name)
	} else {
		l.Receipts[name] = r
	}
}

// Stamp gives the receipt of a file that was just put in place its stamp, if it
// has that state. It is the last change to any receipt, and so needs no copy.
func (l *Ledger) Stamp(path string, state *disk.State, stamp disk.Stamp) {
	if r := l.Get(path); r != nil && r.State == *state && r.Stamp != stamp {
		r.Stamp, l.Changed = stamp, true
	}
}

// Get returns nil for a path without a receipt.
func (l *Ledger) Get(path string) *Receipt { return l.Receipts[filepath.Base(path)] }
