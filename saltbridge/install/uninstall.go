package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/guard"
	"saltbridge/saltbridge/install/history"
	"saltbridge/saltbridge/install/journal"
	"saltbridge/saltbridge/install/receipt"
)

// Removal selects what meets all of its conditions. An empty one is no condition.
type Removal struct {
	// Path stands for itself and all below it.
	Path           string
	Owner, Release string
	// RunID is recorded with the change, for PlanRollback.
	RunID string
}

// Reason says why an uninstall leaves a path in place.
type Reason string

// The reasons.
const (
	Edited     Reason = "edited"
	Shared     Reason = "shared"
	Found      Reason = "found"
	System     Reason = "system"
	MountPoint Reason = "mount point"
)

var explanations = map[Reason]string{
	Edited:     "was changed after it was installed",
	Shared:     "is also wanted by another owner",
	Found:      "was on this host before it was installed",
	System:     "is part of the system",
	MountPoint: "is a mount point",
}

func (d *draft) leave(path string, why Reason) {
	d.left[path] = why
	d.warnf("%s %s, so it was left in place", path, explanations[why])
}

// PlanUninstall plans to remove what installs wrote and nobody else wants, to
// put back what they replaced, and to forget them. It can be rolled back.
func (in *Installer) PlanUninstall(ctx context.Context, removal Removal) (*Plan, error) {
	u := &uninstallPlanner{Removal: removal, in: in}
	if err := u.resolve(); err != nil {
		return nil, err
	}
	leaving, _, err := u.selected()
	if err != nil {
		return nil, err
	}
	if len(leaving) == 0 {
		return nil, fault.NoChange
	}
	purpose := journal.Intent{Destination: u.root, Written: u.Path, Owner: u.Owner, RunID: u.RunID, Uninstalls: true}
	if u.Path == "" {
		purpose.Destination = ""
		for path := range leaving {
			purpose.Destination = commonAncestor(purpose.Destination, path)
		}
	}
	u.changes, err = in.store.ChangesWhere(func(c *journal.KeptChange) bool {
		return !c.Uninstalls && (disk.Within(c.Destination, purpose.Destination) || disk.Within(purpose.Destination, c.Destination))
	})
	if err != nil {
		return nil, err
	}
	if purpose.Forgets, err = u.outdated(leaving); err != nil {
		return nil, err
	}
	plan := &Plan{in: in, written: cmp.Or(u.Path, purpose.Destination), intent: purpose, fill: u.fill}
	return plan, plan.inspect(ctx)
}

type uninstallPlanner struct {
	Removal
	in *Installer
	// root is Path, resolved.
	root string
	// changes are the kept changes nearby.
	changes []*journal.KeptChange
}

// resolve lets a link to a directory stand for that directory, unless it was itself installed.
func (u *uninstallPlanner) resolve() (err error) {
	if u.Path == "" {
		u.root = "/"
		return nil
	}
	if u.root, err = disk.ResolveParent(u.Path); err != nil {
		return err
	}
	ledger, err := u.in.store.ReadLedger(filepath.Dir(u.root))
	if err != nil || ledger.Get(u.root) != nil && ledger.Get(u.root).Kind == Symlink {
		return err
	}
	u.root, err = followToDir(u.root)
	return disk.IgnoreAbsent(err)
}

// selected maps each path that is given up to a test for the owners who do so.
func (u *uninstallPlanner) selected() (leaving map[string]func(string) bool, damage []error, err error) {
	var files history.Files
	if u.Release != "" {
		release, err := u.in.existingRelease(u.Release)
		if err == nil {
			files, err = release.Files(release.Current())
		}
		if errors.Is(err, fault.Corrupt) {
			return nil, nil, fmt.Errorf("%w; or uninstall its paths", err)
		} else if err != nil && !errors.Is(err, fault.NoRelease) {
			return nil, nil, err
		}
	}
	leaving = map[string]func(string) bool{}
	damage, err = u.in.store.EachReceipt(func(path string, r *receipt.Receipt) error {
		leaves := func(owner string) bool {
			return (u.Owner == "" || owner == u.Owner) && (u.Release == "" || files[path].Has(owner))
		}
		if disk.Within(path, u.root) && history.Share(r, leaves) != nil {
			leaving[path] = leaves
		}
		return nil
	})
	if err == nil && len(leaving) == 0 && len(damage) > 0 {
		err = fmt.Errorf("the receipts of a directory are lost: %w; run its states again, or remove that file if there are none", damage[0])
	}
	return leaving, damage, err
}

// outdated names the kept changes of the destinations that go, once it is sure
// that their filesystems are there: an empty mount point looks uninstalled.
func (u *uninstallPlanner) outdated(leaving map[string]func(string) bool) ([]string, error) {
	var outdated []*journal.KeptChange
	paths := sortedKeys(leaving)
	mounts, err := u.releaseMounts(paths)
	if err != nil {
		return nil, err
	}
	for _, c := range u.changes {
		mounts = append(mounts, c.Mounts...)
		goes := func(s journal.Step) bool {
			leaves := leaving[s.Path]
			return leaves != nil && (leaves(c.Owner) || c.Owner == "")
		}
		if disk.Within(c.Destination, u.root) && slices.ContainsFunc(c.Steps, goes) {
			outdated = append(outdated, c)
		}
	}
	return journal.FolderNames(outdated), checkMounted(mounts, paths, func(string) bool { return true })
}

// releaseMounts serves receipts that name no filesystem, once their kept changes are gone.
func (u *uninstallPlanner) releaseMounts(paths []string) (mounts []disk.Mount, err error) {
	releases, err := u.in.Releases()
	for _, release := range releases {
		if release.Current() == nil {
			continue
		}
		for _, part := range release.Current().Parts {
			if slices.ContainsFunc(paths, func(path string) bool { return disk.Within(path, part.Destination) }) {
				mounts = append(mounts, part.Mounts...)
			}
		}
	}
	return mounts, err
}

// checkLedgerMounts asks each directory of the installed paths for itself, since
// a file that is found in one says nothing of a filesystem mounted on another.
func (d *draft) checkLedgerMounts(paths []string) error {
	byDir := map[string][]string{}
	for _, path := range paths {
		byDir[filepath.Dir(path)] = append(byDir[filepath.Dir(path)], path)
	}
	for _, dir := range sortedKeys(byDir) {
		ledger, err := d.ledger(dir)
		if err == nil {
			err = checkMounted(ledger.Mounts, byDir[dir], func(string) bool { return true })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (u *uninstallPlanner) fill(ctx context.Context, d *draft) error {
	leaving, damage, err := u.selected()
	if err != nil {
		return err
	}
	for _, loss := range damage {
		d.warnf("one directory's receipts are lost, so what was installed there stays: %v", loss)
	}
	if err := d.checkLedgerMounts(sortedKeys(leaving)); err != nil {
		return err
	}
	if err := d.follow(u.root, ""); err != nil {
		return err
	}
	for _, c := range u.changes {
		if err := d.recall(c); err != nil {
			return err
		}
	}
	if err := d.uninstall(ctx, leaving, nil); err != nil {
		return err
	}
	for _, c := range u.changes {
		changes := func(s journal.Step) bool { return s.Receipt.Has(c.Owner) && disk.Within(s.Path, c.Destination) }
		if c.StateID() != "" && slices.ContainsFunc(d.steps, changes) {
			d.states[c.StateID()] = true
		}
	}
	return d.noteInReleases(func(release *history.Release, change history.Files) error {
		return release.Uninstall(change, u.RunID, time.Now().UTC())
	})
}

// uninstall ends claims, deepest first, and removes the directories that were
// made only to hold those paths. The directories of the staying paths stay.
func (d *draft) uninstall(ctx context.Context, leaving map[string]func(string) bool, staying []string) error {
	paths, needed := map[string]bool{}, map[string]bool{}
	for path := range leaving {
		addWithParents(paths, path)
	}
	for _, path := range staying {
		addWithParents(needed, path)
	}
	for _, path := range slices.Backward(sortedKeys(paths)) {
		p, err := d.visit(ctx, path)
		if err != nil {
			return err
		}
		leaves := leaving[path]
		switch {
		case p.receipt == nil:
		case leaves == nil && (len(p.receipt.Claims) > 0 || !p.receipt.Made):
		case leaves != nil && d.leaveToOthers(p, leaves):
		case p.now == nil && p.receipt.Original != nil:
			err = d.fillGap(ctx, p)
			needed[filepath.Dir(path)] = true
		case p.receipt.Kind == Dir:
			err = d.uninstallDir(ctx, p, leaves != nil, needed[path])
		default:
			err = d.uninstallFile(ctx, p)
		}
		if err != nil {
			return err
		}
		if p.now != nil && !d.removed[path] {
			needed[filepath.Dir(path)] = true
		}
	}
	return nil
}

func addWithParents(set map[string]bool, path string) {
	for ; path != "/" && !set[path]; path = filepath.Dir(path) {
		set[path] = true
	}
}

// leaveToOthers ends some owners' claims, if another's remains.
func (d *draft) leaveToOthers(p place, leaves func(string) bool) bool {
	shared := *p.receipt
	shared.Claims = slices.DeleteFunc(slices.Clone(shared.Claims), func(c receipt.Claim) bool { return leaves(c.Owner) })
	if len(shared.Claims) == 0 {
		return false
	}
	p.record(&shared)
	if shared.Kind != Dir {
		d.leave(p.path, Shared)
	}
	return true
}

func (d *draft) uninstallFile(ctx context.Context, p place) error {
	p.record(nil)
	switch {
	case p.now == nil:
		return nil
	case !p.now.SameContent(&p.receipt.State):
		d.leave(p.path, Edited)
		return nil
	case disk.IsMountPoint(p.path):
		d.leave(p.path, MountPoint)
		return nil
	case guard.IsEssentialLink(p.path):
		d.leave(p.path, System)
		return nil
	case p.receipt.Original != nil:
		return d.restoreOriginal(ctx, p)
	case p.receipt.Adopted:
		d.leave(p.path, Found)
		return nil
	}
	packaged, err := d.packages.Own(ctx, p.path)
	if packaged {
		d.leave(p.path, System)
	} else if err == nil {
		d.remove(p)
	}
	return err
}

// fillGap puts an original back where the installed file is gone. It makes no
// directory for that, since somebody has removed or replaced it on purpose.
func (d *draft) fillGap(ctx context.Context, p place) error {
	p.record(nil)
	parent, err := disk.Lstat(filepath.Dir(p.path))
	if parent == nil || disk.Describe(parent).Kind != Dir {
		return err
	}
	restored, err := d.putOriginal(ctx, p)
	if !restored && err == nil {
		d.warnf("%s replaced a file whose kept copy is missing or damaged, so that does not come back", p.path)
	}
	return err
}

func (d *draft) restoreOriginal(ctx context.Context, p place) error {
	if p.receipt.Original.Equal(&p.now.State) {
		d.leave(p.path, Found)
		return nil
	}
	restored, err := d.putOriginal(ctx, p)
	if !restored && err == nil {
		d.left[p.path] = Found
		d.warnf("%s replaced a file whose kept copy is missing or damaged, so it was left in place", p.path)
	}
	return err
}

// uninstallDir keeps a note of a directory that is still in use, for the
// uninstall that empties it. One that somebody else has set up since is theirs.
func (d *draft) uninstallDir(ctx context.Context, p place, selected, needed bool) error {
	now, r := p.now.StateOrNil(), p.receipt
	isOurs := now.Is(Dir) && (r.Made || r.MadeDir()) && (selected || r.State == *now)
	p.record(nil)
	if !isOurs || disk.IsMountPoint(p.path) {
		return nil
	}
	emptied, err := d.emptied(p.path)
	switch {
	case err != nil:
		return err
	case needed || !emptied:
		p.record(receipt.OfMadeDir(now))
	case r.Original != nil:
		return d.restoreOriginal(ctx, p)
	default:
		d.remove(p)
	}
	return nil
}
