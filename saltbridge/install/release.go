package install

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/history"
)

// Every change to a release's files is recorded in its history, also one that
// does not name it. So the current revision is what was last put on the host.

// Drifted counts the files and links that are not as the current revision has them.
func (in *Installer) Drifted(ctx context.Context, release *history.Release) (count int, err error) {
	files, err := release.Files(release.Current())
	if err != nil {
		return 0, err
	}
	d := in.newDraft(disk.NewInspector())
	for path, file := range files {
		p, err := d.visit(ctx, path)
		if err != nil {
			return 0, err
		}
		if file.Kind != Dir && !file.Equal(p.now.StateOrNil()) {
			count++
		}
	}
	return count, nil
}

// follow has the draft note the places that it visits, if a release lies at the
// path, or one is named.
func (d *draft) follow(path, name string) error {
	releases, err := d.in.Releases()
	if err != nil {
		return err
	}
	d.Releases = slices.DeleteFunc(releases, func(r *history.Release) bool { return r.Name == name || !r.Overlaps(path) })
	if name != "" {
		named, err := d.in.Release(name)
		if err != nil {
			return err
		}
		d.Releases = append(d.Releases, named)
	}
	if len(d.Releases) > 0 {
		d.visited = map[string]place{}
	}
	return nil
}

// currentFiles takes a list that is lost as empty, with a warning.
func (d *draft) currentFiles(release *history.Release) (history.Files, error) {
	files, err := release.Files(release.Current())
	if errors.Is(err, fault.Corrupt) {
		d.warnf("%v; install each part of the release %s again to mend it", err, release.Name)
		return nil, nil
	}
	return files, err
}

// shares returns what the release's owners will have of each visited path.
func (d *draft) shares(files history.Files, belongs func(owner, path string) bool) history.Files {
	change := history.Files{}
	for path := range d.visited {
		change[path] = history.Share(d.ReceiptAfter(path), func(owner string) bool {
			return files[path].Has(owner) || belongs(owner, path)
		})
	}
	return change
}

// noteInReleases records a rollback or an uninstall in each release that it touches.
func (d *draft) noteInReleases(note func(*history.Release, history.Files) error) error {
	for _, release := range d.Releases {
		files, err := d.currentFiles(release)
		if err == nil {
			err = note(release, d.shares(files, func(owner, path string) bool {
				// The receipt must be one that the transaction brings.
				return release.Includes(owner, path) && d.ReceiptAfter(path) != d.visited[path].receipt
			}))
		}
		if err != nil && !errors.Is(err, fault.Corrupt) {
			return err
		}
	}
	return nil
}

// noteInstall records the request in the release that it names, or else in the
// one that its files are part of.
func (w *installation) noteInstall() error {
	for _, release := range w.Releases {
		files, err := w.currentFiles(release)
		if err != nil {
			return err
		}
		own := history.Files{}
		for path := range w.visited {
			if files[path].Has(w.Owner) && files[path].Kind != Dir {
				own[path] = nil
			}
		}
		switch {
		case release.Name == w.Release, w.Release == "" && len(own) > 0:
			err = w.installIn(release, files)
		case len(own) > 0:
			w.warnf("%s has moved from the release %s to %s", w.root, release.Name, w.Release)
			for path := range w.visited {
				own[path] = history.Share(files[path], func(owner string) bool { return owner != w.Owner })
			}
			err = release.Disown(own)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *installation) installIn(release *history.Release, files history.Files) error {
	if release.Damage != nil {
		w.warnf("the earlier revisions of the release %s are lost (%v); install each of its parts again", release.Name, release.Damage)
	}
	call := history.Part{
		Destination: w.root, Owner: w.Owner, State: w.in.store.Caller.State, Label: w.ReleaseVersion,
		ByHand: w.in.store.Caller.State == "" && !w.OwnerChosen,
		RunID:  w.RunID, Job: w.in.store.Caller.Job, Mounts: disk.MountsOf([]string{w.root}),
	}
	for i := range w.Entries {
		if entry := &w.Entries[i]; entry.Kind != Dir && entry.Origin != nil && !slices.Contains(call.Origins, *entry.Origin) {
			call.Origins = append(call.Origins, *entry.Origin)
		}
	}
	change := w.shares(files, func(owner, _ string) bool { return owner == w.Owner })
	return release.Install(call, change, w.foundInstalled(files), time.Now().UTC())
}

// foundInstalled returns what the request takes into a release from earlier installs.
func (w *installation) foundInstalled(files history.Files) history.Files {
	found, hasFile := history.Files{}, false
	for path, p := range w.visited {
		after := w.ReceiptAfter(path)
		share := history.Share(p.receipt, func(owner string) bool { return owner == w.Owner || !after.Has(owner) })
		if files[path] != nil || share == nil || p.now == nil || p.now.Kind != share.Kind {
			continue
		}
		if !share.SameContent(&p.now.State) {
			share.State = p.now.State // the edit is all that is left of it
		}
		found[path], hasFile = share, hasFile || share.Kind != Dir
	}
	if !hasFile {
		return nil
	}
	return found
}

// existingRelease fails for a name that has no revisions.
func (in *Installer) existingRelease(name string) (*history.Release, error) {
	release, err := in.Release(name)
	switch {
	case err != nil:
		return nil, err
	case release.Damage != nil:
		return nil, fmt.Errorf("its record is lost: %w; install each of its parts again", release.Damage)
	case release.Current() == nil:
		return nil, fault.NoRelease
	}
	return release, nil
}

func sortedKeys[V any](set map[string]V) []string { return slices.Sorted(maps.Keys(set)) }
