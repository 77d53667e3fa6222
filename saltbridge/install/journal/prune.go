package journal

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/history"
	"saltbridge/saltbridge/statedir"
)

// KeptDirs are the folders that hold copies of files, and no receipts.
func (st *Store) KeptDirs() []string {
	return []string{st.path(keptDir), st.path(releasesDir), st.path(originalsDir), st.path(rescuedDir)}
}

// Pruned counts changes and revisions, and the bytes of their files.
type Pruned struct {
	Items int
	Freed int64
}

// Prune drops the ways back that have been kept since before a time: changes,
// uninstalls and earlier revisions. What is installed keeps its copies and originals,
// and a change for which isNeeded is true stays.
func (st *Store) Prune(ctx context.Context, before time.Time, dryRun bool,
	isNeeded func(*KeptChange) (bool, error),
) (pruned Pruned, err error) {
	if stat, err := disk.Lstat(st.Dir); stat == nil {
		return pruned, err
	}
	if !dryRun {
		lock, err := st.Lock(ctx, st.Dir)
		if err != nil {
			return pruned, err
		}
		defer lock.Close()
	}
	changes, paths, err := st.keptChanges("")
	if err != nil {
		return pruned, err
	}
	for _, c := range changes {
		needed, err := isNeeded(c)
		if err != nil {
			return pruned, err
		}
		if c.time().Before(before) && !needed {
			paths = append(paths, c.folder)
		}
	}
	originals, err := st.unusedOriginals()
	if err != nil {
		return pruned, err
	}
	for _, path := range slices.Concat(paths, originals) {
		pruned.Items, pruned.Freed = pruned.Items+1, pruned.Freed+statedir.Measure(path).Bytes
		if !dryRun {
			if err := st.dropKept(path); err != nil {
				return pruned, err
			}
		}
	}
	releases, err := st.Releases()
	for _, release := range releases {
		err = errors.Join(err, st.pruneRelease(release, before, dryRun, &pruned))
	}
	return pruned, err
}

func (st *Store) pruneRelease(release *history.Release, before time.Time, dryRun bool, pruned *Pruned) error {
	revisions := release.Prune(before)
	unused, err := release.Unused()
	if err != nil || revisions+len(unused) == 0 {
		return err
	}
	pruned.Items += max(revisions, 1)
	for _, name := range unused {
		pruned.Freed += statedir.Measure(filepath.Join(release.Dir, name)).Bytes
	}
	if dryRun {
		return nil
	}
	return st.rewriteRelease(release)
}

// These bound what is kept for all destinations together.
const (
	mostKeptChanges    = 2000
	mostKeptUninstalls = 100
)

// forget drops what a committed transaction has made useless, and the oldest of what is past a bound.
func (t *Transaction) forget() error {
	paths := t.keptFolders(t.Forgets)
	if t.Uninstalls || t.Undoes != "" || t.Returns != "" {
		originals, err := t.store.unusedOriginals()
		if err != nil {
			return err
		}
		paths = append(paths, originals...)
	}
	if names, _ := disk.List(t.store.path(keptDir)); t.Uninstalls || len(names) >= mostKeptChanges {
		changes, _, err := t.store.keptChanges("")
		if err != nil {
			return err
		}
		// Their number cannot grow, and they may hold originals.
		changes = slices.DeleteFunc(changes, (*KeptChange).PredatesOriginals)
		uninstalls := slices.DeleteFunc(slices.Clone(changes), func(c *KeptChange) bool { return !c.Uninstalls })
		for _, c := range slices.Concat(allBut(mostKeptChanges-1, changes), allBut(mostKeptUninstalls-1, uninstalls)) {
			paths = append(paths, c.folder)
		}
	}
	for _, path := range paths {
		if err := t.store.dropKept(path); err != nil {
			return err
		}
	}
	if !t.Uninstalls {
		return nil
	}
	return t.store.forgetOldReleases()
}

func (st *Store) forgetOldReleases() error {
	releases, err := st.Releases()
	releases = slices.DeleteFunc(releases, func(r *history.Release) bool { return r.Current() == nil || !r.Current().Uninstalled() })
	slices.SortFunc(releases, func(a, b *history.Release) int { return a.Current().Time.Compare(b.Current().Time) })
	for _, release := range allBut(mostKeptUninstalls, releases) {
		release.Revisions = nil
		err = errors.Join(err, st.rewriteRelease(release))
	}
	return err
}

// allBut leaves out the last count items.
func allBut[T any](count int, items []T) []T { return items[:max(0, len(items)-count)] }

// dropKept removes a change's intent first, so that what remains of its folder is never taken for one.
func (st *Store) dropKept(path string) error {
	if err := st.Disk.Remove(filepath.Join(path, intentFile)); err != nil {
		return err
	}
	return st.Disk.RemoveTree(path)
}
