package journal

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/history"
)

// Releases reads all releases, in the order of their names. A damaged one has no name.
func (st *Store) Releases() (releases []*history.Release, err error) {
	names, err := disk.List(st.path(releasesDir))
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		release, err := history.Read(st.path(releasesDir, name))
		if err != nil {
			return nil, err
		}
		releases = append(releases, release)
	}
	slices.SortFunc(releases, func(a, b *history.Release) int { return strings.Compare(a.Name, b.Name) })
	return releases, nil
}

// Release reads one release, which has no revisions if it does not exist.
func (st *Store) Release(name string) (*history.Release, error) {
	release, err := history.Read(st.path(releasesDir, key(name)))
	release.Name = name
	return release, err
}

// rewriteRelease stores a record that names no new files, outside a transaction.
func (st *Store) rewriteRelease(release *history.Release) (err error) {
	path := filepath.Join(release.Dir, history.RecordFile)
	if len(release.Revisions) == 0 {
		err = errors.Join(st.Disk.Remove(path), st.Disk.Sync(release.Dir))
	} else {
		err = st.Disk.RewriteRecord(path, release)
	}
	if err != nil {
		return err
	}
	return st.sweepRelease(release)
}

func (st *Store) sweepRelease(release *history.Release) error {
	if len(release.Revisions) == 0 {
		return st.Disk.RemoveTree(release.Dir)
	}
	names, err := release.Unused()
	for _, name := range names {
		err = errors.Join(err, st.Disk.Remove(filepath.Join(release.Dir, name)))
	}
	return err
}
