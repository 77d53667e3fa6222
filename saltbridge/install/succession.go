package install

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/receipt"
)

// An owner is often a state's ID, and an ID often holds a version. Each upgrade
// then has a new owner, for whom the old files are somebody else's.

// succeedEarlierVersions gives the owner the claims of its predecessors.
func (w *installation) succeedEarlierVersions() error {
	if w.OwnerChosen {
		return nil
	}
	predecessors, err := w.predecessors()
	if err != nil {
		return err
	}
	// A state takes over its destination from the one call by hand that had it in the release.
	for _, release := range w.Releases {
		parts := release.PartsAt(w.root)
		if release.Name == w.Release && w.in.store.Caller.State != "" && len(parts) == 1 && parts[0].ByHand {
			predecessors[parts[0].Owner] = true
		}
	}
	if len(predecessors) == 0 {
		return nil
	}
	return w.inherit(w.root, predecessors)
}

// ownerOf lets a call by hand act for the owner who has its files in the release that it names.
func (in *Installer) ownerOf(request *Request, root string) (string, error) {
	if request.Release == "" || request.OwnerChosen || in.store.Caller.State != "" {
		return request.Owner, nil
	}
	release, err := in.Release(request.Release)
	if err != nil {
		return "", err
	}
	files, _ := release.Files(release.Current()) // the draft warns of a list that is lost
	for i := range request.Entries {
		file := files[filepath.Join(root, request.Entries[i].Path)]
		if file != nil && file.Kind != Dir && !file.Has(request.Owner) {
			return file.Claims[0].Owner, nil
		} else if file != nil && file.Kind != Dir {
			break
		}
	}
	return request.Owner, nil
}

// predecessors finds the owners that have this one's name but for a version,
// and hold a wanted file in another version from the same repository. The two
// cannot both be in use, as owners with similar names alone could.
func (w *installation) predecessors() (map[string]bool, error) {
	found := map[string]bool{}
	for i := range w.Entries {
		entry := &w.Entries[i]
		if entry.Kind == Dir || entry.Origin == nil {
			continue
		}
		path := filepath.Join(w.root, entry.Path)
		ledger, err := w.ledger(filepath.Dir(path))
		if err != nil {
			return nil, err
		}
		r := ledger.Get(path)
		if r == nil || r.SameContent(&entry.State) {
			continue
		}
		for _, c := range r.Claims {
			if !found[c.Owner] && receipt.DifferInVersion(c.Owner, w.Owner) && c.Repository() == entry.Origin.Repository() {
				found[c.Owner] = true
			}
		}
	}
	return found, nil
}

// inherit rewrites the receipts at and below path.
func (w *installation) inherit(path string, predecessors map[string]bool) error {
	above, err := w.ledger(filepath.Dir(path))
	if err != nil {
		return err
	}
	r := above.Get(path)
	if r != nil {
		above.Set(path, r.HandedOver(predecessors, w.Owner))
	}
	if path != w.root && (r.Kind != Dir || len(r.Claims) == 0) {
		return nil
	}
	inside, err := w.ledger(path)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(inside.Receipts)) {
		if err := w.inherit(filepath.Join(path, name), predecessors); err != nil {
			return err
		}
	}
	return nil
}

// leftover is a file that clean must leave to an owner who may be gone.
type leftover struct{ owner, path string }

// noteLeftover judges an unwanted path by its receipt, which may be nil.
func (w *installation) noteLeftover(path string, r *receipt.Receipt) error {
	if r == nil || r.Kind == Dir || r.Adopted || len(r.Claims) == 0 {
		return nil
	}
	if slices.ContainsFunc(r.Claims, func(c receipt.Claim) bool { return !w.maySucceed(c) }) {
		return nil
	}
	stat, err := disk.Lstat(path)
	if stat != nil {
		w.leftovers = append(w.leftovers, leftover{owner: r.Claims[0].Owner, path: path})
	}
	return err
}

// maySucceed reports whether a claim looks like this owner's under an earlier
// name: the name is similar, or it is for another version of the same source.
func (w *installation) maySucceed(c receipt.Claim) bool {
	if receipt.DifferInVersion(c.Owner, w.Owner) {
		return true
	}
	origin := w.Entries[len(w.Entries)-1].Origin
	return origin != nil && origin.Source == c.Source && origin.Digest != c.Digest && origin.Repository() == c.Repository()
}

func (w *installation) warnOfLeftovers() {
	const mostNamed = 20
	byOwner := map[string][]string{}
	for _, left := range w.leftovers {
		byOwner[left.owner] = append(byOwner[left.owner], left.path)
	}
	for _, owner := range slices.Sorted(maps.Keys(byOwner)) {
		paths := byOwner[owner]
		named := strings.Join(paths[:min(len(paths), mostNamed)], ", ")
		if len(paths) > mostNamed {
			named += " and more, which inventory lists"
		}
		w.warnf("clean left the files of the owner %q: %s; "+
			"if that is an earlier name of this state, set owner to it, or remove them", owner, named)
	}
}
