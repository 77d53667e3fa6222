package install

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
func (in *Installer) KeptDirs() []string {
	return []string{in.path(keptDir), in.path(releasesDir), in.path(originalsDir)}
}

// Pruned counts changes and revisions, and the bytes of their files.
type Pruned struct {
	Items int
	Freed int64
}

// Prune drops the ways back that have been kept since before a time: changes,
// uninstalls and earlier revisions. What is installed keeps its copies and originals.
func (in *Installer) Prune(ctx context.Context, before time.Time, dryRun bool) (pruned Pruned, err error) {
	if stat, err := disk.Lstat(in.dir); stat == nil {
		return pruned, err
	}
	if !dryRun {
		lock, err := in.lock(ctx, in.dir)
		if err != nil {
			return pruned, err
		}
		defer lock.Close()
	}
	changes, paths, err := in.keptChanges("")
	if err != nil {
		return pruned, err
	}
	for _, c := range changes {
		needed, err := in.holdsOriginals(c)
		if err != nil {
			return pruned, err
		}
		if c.time().Before(before) && !needed {
			paths = append(paths, c.folder)
		}
	}
	originals, err := in.unusedOriginals()
	if err != nil {
		return pruned, err
	}
	for _, path := range slices.Concat(paths, originals) {
		pruned.Items, pruned.Freed = pruned.Items+1, pruned.Freed+statedir.Measure(path).Bytes
		if !dryRun {
			if err := in.dropKept(path); err != nil {
				return pruned, err
			}
		}
	}
	releases, err := in.Releases()
	for _, release := range releases {
		err = errors.Join(err, in.pruneRelease(release, before, dryRun, &pruned))
	}
	return pruned, err
}

func (in *Installer) pruneRelease(release *history.Release, before time.Time, dryRun bool, pruned *Pruned) error {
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
	return in.rewriteRelease(release)
}

// rewriteRelease stores a record that names no new files, outside a transaction.
func (in *Installer) rewriteRelease(release *history.Release) (err error) {
	path := filepath.Join(release.Dir, history.RecordFile)
	if len(release.Revisions) == 0 {
		err = errors.Join(in.disk.Remove(path), in.disk.Sync(release.Dir))
	} else {
		err = in.disk.RewriteRecord(path, release)
	}
	if err != nil {
		return err
	}
	return in.sweepRelease(release)
}

// These bound what is kept for all destinations together.
const (
	mostKeptChanges    = 2000
	mostKeptUninstalls = 100
)

// forget drops what a committed transaction has made useless, and the oldest of what is past a bound.
func (t *transaction) forget() error {
	paths := t.keptFolders(t.Forgets)
	if t.Uninstalls || t.Undoes != "" || t.Returns != "" {
		originals, err := t.in.unusedOriginals()
		if err != nil {
			return err
		}
		paths = append(paths, originals...)
	}
	if names, _ := disk.List(t.in.path(keptDir)); t.Uninstalls || len(names) >= mostKeptChanges {
		changes, _, err := t.in.keptChanges("")
		if err != nil {
			return err
		}
		// Their number cannot grow, and they may hold originals.
		changes = slices.DeleteFunc(changes, (*keptChange).predatesOriginals)
		uninstalls := slices.DeleteFunc(slices.Clone(changes), func(c *keptChange) bool { return !c.Uninstalls })
		for _, c := range slices.Concat(allBut(mostKeptChanges-1, changes), allBut(mostKeptUninstalls-1, uninstalls)) {
			paths = append(paths, c.folder)
		}
	}
	for _, path := range paths {
		if err := t.in.dropKept(path); err != nil {
			return err
		}
	}
	if !t.Uninstalls {
		return nil
	}
	return t.in.forgetOldReleases()
}

func (in *Installer) forgetOldReleases() error {
	releases, err := in.Releases()
	releases = slices.DeleteFunc(releases, func(r *history.Release) bool { return r.Current() == nil || !r.Current().Uninstalled() })
	slices.SortFunc(releases, func(a, b *history.Release) int { return a.Current().Time.Compare(b.Current().Time) })
	for _, release := range allBut(mostKeptUninstalls, releases) {
		release.Revisions = nil
		err = errors.Join(err, in.rewriteRelease(release))
	}
	return err
}

// allBut leaves out the last count items.
func allBut[T any](count int, items []T) []T { return items[:max(0, len(items)-count)] }

// dropKept removes a change's intent first, so that what remains of its folder is never taken for one.
func (in *Installer) dropKept(path string) error {
	if err := in.disk.Remove(filepath.Join(path, intentFile)); err != nil {
		return err
	}
	return in.disk.RemoveTree(path)
}
