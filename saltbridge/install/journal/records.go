package journal

import (
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/history"
	"saltbridge/saltbridge/install/receipt"
)

// Records are what a commit puts in force along with its steps.
type Records struct {
	// Ledgers has the receipts as they will be, by directory.
	Ledgers map[string]*receipt.Ledger
	// Restamped holds files that get a new stamp without being written, and
	// their directories. Whoever wrote them may not have synced them.
	Restamped map[string]bool
	// Releases are those that the commit may change.
	Releases []*history.Release
	// Recalled maps paths to the kept copies that are to become their originals.
	Recalled map[string]string
	// Rescued has, by path, the originals that lose their receipts and are not put back.
	Rescued map[string]Rescue
}

// Rescue is an original, and where its copy is now.
type Rescue struct {
	From     string
	Original *disk.State
}

// ReceiptAfter is the receipt that the records so far give a path.
func (r *Records) ReceiptAfter(path string) *receipt.Receipt {
	if ledger := r.Ledgers[filepath.Dir(path)]; ledger != nil {
		return ledger.Get(path)
	}
	return nil
}

// ChangedLedgers are sorted by directory.
func (r *Records) ChangedLedgers() []*receipt.Ledger {
	var changed []*receipt.Ledger
	for _, ledger := range r.Ledgers {
		if ledger.Changed {
			changed = append(changed, ledger)
		}
	}
	slices.SortFunc(changed, func(a, b *receipt.Ledger) int { return strings.Compare(a.Dir, b.Dir) })
	return changed
}

// ReadLedger reads the receipts that are in force for a directory's entries.
func (st *Store) ReadLedger(dir string) (*receipt.Ledger, error) {
	return receipt.ReadLedger(st.path(receiptsDir, key(dir)))
}

// EachReceipt visits all receipts in no order, and returns the damage that hides others.
func (st *Store) EachReceipt(visit func(path string, r *receipt.Receipt) error) (damage []error, err error) {
	names, err := disk.List(st.path(receiptsDir))
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		ledger, err := receipt.ReadLedger(st.path(receiptsDir, name))
		if err != nil {
			return nil, err
		}
		if ledger.Damage != nil {
			damage = append(damage, ledger.Damage)
		}
		for name, r := range ledger.Receipts {
			if err := visit(filepath.Join(ledger.Dir, name), r); err != nil {
				return nil, err
			}
		}
	}
	return damage, nil
}
