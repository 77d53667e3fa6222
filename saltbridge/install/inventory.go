package install

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/receipt"
)

// Managed is one path that has a receipt.
type Managed struct {
	// Path is resolved.
	Path   string
	Owners []string
	// Origin is the first owner's.
	Origin    Origin
	Installed State
	// Now is nil when the path is missing.
	Now *State
}

// Inventory lists the managed files and links at or below a path, and the
// directories that have drifted, in order. It writes nothing, and reads only the
// files that changed since their receipts. A warning says that some may be missing.
func (in *Installer) Inventory(ctx context.Context, under string) (all []Managed, warnings []string, err error) {
	itself, err := disk.ResolveParent(under)
	if err != nil {
		return nil, nil, err
	}
	// A link to a directory stands for that directory here, as nothing is written.
	below, err := disk.Resolve(under)
	if err != nil {
		below = itself
	}
	names, err := disk.List(in.path(receiptsDir))
	if err != nil {
		return nil, nil, err
	}
	inspector := disk.NewInspector()
	for _, name := range names {
		ledger, err := receipt.ReadLedger(in.path(receiptsDir, name))
		if err != nil {
			return nil, nil, err
		}
		if ledger.Damage != nil {
			warnings = append(warnings, fmt.Sprintf(
				"one directory's files are not listed: %v; run its states again, or remove that file if there are none",
				ledger.Damage))
		}
		for name, r := range ledger.Receipts {
			path := filepath.Join(ledger.Dir, name)
			if len(r.Claims) == 0 && !r.IsDestination() || path != itself && !disk.Within(path, below) {
				continue
			}
			now, err := inspector.Look(ctx, path, r.Known())
			if err != nil {
				return nil, nil, err
			}
			if r.Kind != Dir || r.DirDrifted(path, now.StateOrNil()) {
				all = append(all, managedBy(r, path, now.StateOrNil()))
			}
		}
	}
	slices.SortFunc(all, func(a, b Managed) int { return strings.Compare(a.Path, b.Path) })
	return all, warnings, nil
}

func managedBy(r *receipt.Receipt, path string, now *State) Managed {
	managed := Managed{Path: path, Installed: r.State, Now: now}
	if r.IsDestination() {
		managed.Owners = []string{r.Maker}
		return managed
	}
	managed.Origin = r.Claims[0].Origin
	for _, claim := range r.Claims {
		managed.Owners = append(managed.Owners, claim.Owner)
	}
	return managed
}
