package install

import (
	"context"
	"fmt"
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
	// Release is the one that the path is part of, if any.
	Release string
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
	releaseOf, err := in.releasesByPath()
	if err != nil {
		return nil, nil, err
	}
	inspector := disk.NewInspector()
	damage, err := in.store.EachReceipt(func(path string, r *receipt.Receipt) error {
		if len(r.Claims) == 0 && !r.IsDestination() || path != itself && !disk.Within(path, below) {
			return nil
		}
		now, err := inspector.Look(ctx, path, r.Known())
		if err == nil && (r.Kind != Dir || r.DirDrifted(path, now.StateOrNil())) {
			managed := managedBy(r, path, now.StateOrNil())
			managed.Release = releaseOf[path]
			all = append(all, managed)
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	for _, loss := range damage {
		warnings = append(warnings, fmt.Sprintf(
			"one directory's files are not listed: %v; run its states again, or remove that file if there are none", loss))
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

func (in *Installer) releasesByPath() (map[string]string, error) {
	releases, err := in.Releases()
	names := map[string]string{}
	for _, release := range releases {
		files, _ := release.Files(release.Current()) // listing the releases reports the damage
		for path := range files {
			names[path] = release.Name
		}
	}
	return names, err
}

// Contents returns the SHA-256 of each installed file.
func (in *Installer) Contents() (map[string]bool, error) {
	sums := map[string]bool{}
	_, err := in.store.EachReceipt(func(_ string, r *receipt.Receipt) error {
		sums[r.SHA256] = true
		return nil
	})
	return sums, err
}
