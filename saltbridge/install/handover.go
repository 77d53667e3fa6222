package install

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/install/disk"
)

// HandOver gives a run the changes that the caller's unreported jobs made, so
// that its rollback takes them back. The destination is that of the calling state.
func (in *Installer) HandOver(ctx context.Context, destination, runID string) error {
	root, _ := disk.ResolveParent(filepath.Clean(destination)) // a name that is no path matches nothing
	unreported := func() ([]*keptChange, error) {
		changes, _, err := in.keptChanges("")
		return slices.DeleteFunc(changes, func(c *keptChange) bool {
			return c.RunID == runID || !c.madeBy(in.caller.Unreported, in.caller.State, root)
		}), err
	}
	if changes, err := unreported(); len(changes) == 0 {
		return err
	}
	lock, err := in.lock(ctx, root)
	if err != nil {
		return err
	}
	defer lock.Close()
	changes, err := unreported()
	for _, c := range changes {
		c.RunID = runID
		err = errors.Join(err, in.disk.RewriteRecord(c.path(intentFile), &c.intent))
	}
	releases, releasesErr := in.Releases()
	for _, release := range releases {
		if release.HandOver(in.caller.Unreported, runID); release.Changed {
			err = errors.Join(err, in.rewriteRelease(release))
		}
	}
	return errors.Join(err, releasesErr)
}

// madeBy reports whether one of a state's jobs made the change. An intent that
// names no job is known by its owner and destination.
func (c *keptChange) madeBy(jobs []string, state, destination string) bool {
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
func (t *transaction) markReported() error {
	if t.State == "" || len(t.Unreported) > 0 {
		return nil
	}
	var earlier intent
	path := t.in.path(keptDir, key(t.Destination), intentFile)
	if found, _ := disk.ReadRecord(path, &earlier); !found || earlier.Job != "" || earlier.Owner != t.State {
		return nil
	}
	earlier.Job = reportedJob
	return t.disk.RewriteRecord(path, &earlier)
}
