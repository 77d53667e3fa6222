package journal

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/install/disk"
)

// HandOver gives a run the changes that the caller's unreported jobs made, so
// that its rollback takes them back. The destination is that of the calling state.
func (st *Store) HandOver(ctx context.Context, destination, runID string) error {
	root, _ := disk.ResolveParent(filepath.Clean(destination)) // a name that is no path matches nothing
	unreported := func() ([]*KeptChange, error) {
		changes, _, err := st.keptChanges("")
		return slices.DeleteFunc(changes, func(c *KeptChange) bool {
			return c.RunID == runID || !c.madeBy(st.Caller.Unreported, st.Caller.State, root)
		}), err
	}
	if changes, err := unreported(); len(changes) == 0 {
		return err
	}
	lock, err := st.Lock(ctx, root)
	if err != nil {
		return err
	}
	defer lock.Close()
	changes, err := unreported()
	for _, c := range changes {
		c.RunID = runID
		err = errors.Join(err, st.Disk.RewriteRecord(c.path(intentFile), &c.Intent))
	}
	releases, releasesErr := st.Releases()
	for _, release := range releases {
		if release.HandOver(st.Caller.Unreported, runID); release.Changed {
			err = errors.Join(err, st.rewriteRelease(release))
		}
	}
	return errors.Join(err, releasesErr)
}

// madeBy reports whether one of a state's jobs made the change. An intent that
// names no job is known by its owner and destination.
func (c *KeptChange) madeBy(jobs []string, state, destination string) bool {
	if c.Job != "" {
		return slices.Contains(jobs, c.Job)
	}
	return len(jobs) > 0 && c.Owner == state && c.Destination == destination
}

// reportedJob stands for the unknown job of a change that its state has reported.
const reportedJob = "reported"

// markReported serves a change whose intent names no job. A state with nothing
// left to report has reported that change, so madeBy must not take it for the
// work of a later job, such as a repair whose result is lost.
func (t *Transaction) markReported() error {
	if t.State == "" || len(t.Unreported) > 0 {
		return nil
	}
	var earlier Intent
	path := t.store.path(keptDir, key(t.Destination), intentFile)
	if found, _ := disk.ReadRecord(path, &earlier); !found || earlier.Job != "" || earlier.Owner != t.State {
		return nil
	}
	earlier.Job = reportedJob
	return t.disk.RewriteRecord(path, &earlier)
}
