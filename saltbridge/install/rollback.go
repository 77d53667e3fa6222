package install

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"saltbridge/saltbridge/install/guard"
	"saltbridge/saltbridge/install/journal"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/history"
	"saltbridge/saltbridge/install/receipt"

	"golang.org/x/sys/unix"
)

// PlanRollback plans to take back, from the kept copies, the last release at
// and below a path. With a runID it takes back what that run changed there, and
// nothing else. Neither a rollback nor a repair of drift can be taken back.
func (in *Installer) PlanRollback(ctx context.Context, path, runID string) (*Plan, error) {
	if !filepath.IsAbs(path) {
		return nil, fault.Invalid.Errorf("%q is not an absolute path", path)
	}
	r := &rollbackPlanner{in: in, named: journal.Scope{Written: filepath.Clean(path)}, runID: runID}
	var err error
	if r.named.Path, err = disk.ResolveParent(r.named.Written); err != nil {
		return nil, err
	}
	if r.Selection, err = in.store.SelectChanges(r.named, runID); err != nil {
		return nil, err
	}
	if err := r.compose(); err != nil {
		return nil, err
	}
	purpose := journal.Intent{
		Destination: r.Path, Written: r.Written,
		Undoes: r.Changes[len(r.Changes)-1].ID, Reverts: journal.FolderNames(r.Changes),
	}
	plan := &Plan{in: in, written: path, intent: purpose, fill: r.fill}
	return plan, plan.inspect(ctx)
}

// rollbackPlanner drafts the way back from recorded changes.
type rollbackPlanner struct {
	journal.Selection
	in    *Installer
	named journal.Scope
	runID string
	// spans are sorted by path, so a directory precedes what it holds.
	spans []*span
	// owners are those who made the changes.
	owners map[string]bool
}

// span is what the changes together did to one path.
type span struct {
	path string
	// before is what comes back, and after what was installed. Either may be nil.
	before, after *State
	// receipt and kept are the receipt and the copy from before the first change.
	receipt  *receipt.Receipt
	kept     string
	verified bool
}

// compose joins the steps that are still to be taken back.
func (r *rollbackPlanner) compose() error {
	spans := map[string]*span{}
	r.owners = map[string]bool{}
	for _, c := range r.Changes {
		if c.Damage != nil {
			return fault.Corrupt.Errorf("the record of the change to %s is lost: %w; "+
				"install the version that you want instead", c.Destination, c.Damage)
		}
		r.owners[c.Owner] = true
		for _, i := range r.stepsToRevert(c) {
			s := &c.Steps[i]
			if spans[s.Path] == nil {
				spans[s.Path] = &span{path: s.Path, before: s.Released(), receipt: s.Receipt, kept: c.CopyPath(i)}
			}
			spans[s.Path].after = s.New
		}
	}
	if len(spans) == 0 && len(r.Changes[len(r.Changes)-1].Undone) == 0 {
		return fault.NoChange.Errorf("the last change only repaired drift, and no earlier one is kept")
	}
	if len(spans) == 0 {
		return fault.NoChange.Errorf("the last change is already rolled back")
	}
	r.spans = slices.SortedFunc(maps.Values(spans), func(a, b *span) int { return cmp.Compare(a.path, b.path) })
	var mounts []disk.Mount
	for _, c := range r.Changes {
		mounts = append(mounts, c.Mounts...)
	}
	return checkMounted(mounts, sortedKeys(spans), func(path string) bool { return spans[path].after != nil })
}

// stepsToRevert adds, to the steps in the scope, the removed directories above
// it, which come back with their own modes.
func (r *rollbackPlanner) stepsToRevert(c *journal.KeptChange) []int {
	var inScope, above []int
	for i := range c.Steps {
		switch s := &c.Steps[i]; {
		case s.Repairs() || c.IsUndone(s.Path):
		case r.Covers(c, s.Path):
			inScope = append(inScope, i)
		case s.New == nil && s.Old.Is(Dir) && disk.Within(r.Path, s.Path):
			above = append(above, i)
		}
	}
	if len(inScope) == 0 {
		return nil
	}
	return append(inScope, above...)
}

// checkMounted keeps the old files from being restored into an empty mount
// point. A filesystem on which one of the installed paths is found is there.
func checkMounted(mounts []disk.Mount, paths []string, isInstalled func(path string) bool) error {
	found := map[string]bool{}
	for _, path := range paths {
		point := mountPointOf(filepath.Dir(path), mounts)
		if found[point] {
			continue
		}
		stat, err := disk.Lstat(path)
		if err != nil {
			return err
		}
		found[point] = stat != nil && isInstalled(path)
	}
	for _, m := range mounts {
		if there, needed := found[m.Point]; there || !needed {
			continue
		}
		if err := m.Check(); err != nil {
			return fmt.Errorf("%w; mount it first", err)
		}
	}
	return nil
}

// mountPointOf returns the deepest of the mounts that holds dir.
func mountPointOf(dir string, mounts []disk.Mount) (point string) {
	for _, m := range mounts {
		if disk.Within(dir, m.Point) && len(m.Point) > len(point) {
			point = m.Point
		}
	}
	return point
}

func (r *rollbackPlanner) fill(ctx context.Context, d *draft) error {
	if now, err := r.in.store.SelectChanges(r.named, r.runID); err != nil || !r.Same(now) {
		return fault.Conflict.Errorf("%s was changed again meanwhile", r.Path)
	}
	for _, damage := range r.Damaged {
		d.warnf("an earlier change below %s stays, since its record is lost: %v", r.Path, damage)
	}
	if err := d.follow(r.Path, ""); err != nil {
		return err
	}
	for _, c := range r.Changes {
		if c.StateID() != "" && !c.Uninstalls {
			d.states[c.StateID()] = true
		}
	}
	for _, s := range slices.Backward(r.spans) {
		if s.before == nil && s.after != nil {
			if err := r.remove(ctx, d, s); err != nil {
				return err
			}
		}
	}
	for _, s := range r.spans {
		if s.before != nil {
			if err := r.restore(ctx, d, s); err != nil {
				return err
			}
		}
	}
	return d.noteInReleases(func(release *history.Release, change history.Files) error {
		return release.Revert(change, time.Now().UTC())
	})
}

// otherClaims returns the claims of those who made none of the changes.
func (r *rollbackPlanner) otherClaims(p place) []receipt.Claim {
	if p.receipt == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(p.receipt.Claims), func(c receipt.Claim) bool { return r.owners[c.Owner] })
}

func (r *rollbackPlanner) remove(ctx context.Context, d *draft, s *span) error {
	p, err := d.visit(ctx, s.path)
	if err != nil {
		return err
	}
	// An uninstall put the user's own file there, and kept no copy.
	if p.receipt == nil && s.receipt != nil && s.receipt.Original.SameContent(s.after) {
		if p.now != nil {
			d.leave(s.path, Found)
		}
		return nil
	}
	if s.receipt != nil && !s.after.Is(Dir) {
		d.warnf("%s was missing before the change, so there is no earlier version to restore", s.path)
	}
	if p.receipt != nil {
		remaining := *p.receipt
		remaining.Claims = r.otherClaims(p)
		// Whoever else wants what this run added came to want it in this run.
		if r.runID != "" && remaining.SameContent(s.after) {
			remaining.Claims = nil
		}
		if len(remaining.Claims) > 0 && remaining.Kind != Dir {
			d.warnf("%s is also wanted by %q, so it was left in place", s.path, remaining.Claims[0].Owner)
		}
		p.receipt = &remaining
	}
	return d.withdraw(p, "", s.after)
}

func (r *rollbackPlanner) restore(ctx context.Context, d *draft, s *span) error {
	p, err := d.visit(ctx, s.path)
	if err != nil {
		return err
	}
	now := p.now.StateOrNil()
	if now.Equal(s.before) {
		p.record(s.receipt)
		return nil
	}
	if by := r.replacedBy(p, s); by != "" {
		return fault.Conflict.Errorf("%s has since been installed by %q; roll that back first", s.path, by)
	}
	changedSince := now != nil && !now.SameContent(s.after) && !now.SameContent(s.before)
	if changedSince && now.Is(Symlink) && disk.LeadsToDir(s.path) && (s.before.Is(Dir) || guard.IsSystemLink(s.path)) {
		return fault.Conflict.Errorf("%s has become a link to a directory, whose files a rollback would hide; "+
			"remove the link, or install the version that you want instead", s.path)
	}
	if changedSince {
		d.warnf("%s was changed after it was installed; that version is not kept", s.path)
	}
	if s.receipt != nil && !s.receipt.SameContent(s.before) {
		d.warnf("%s had been edited before the change replaced it, and only that version was kept", s.path)
	}
	from, err := s.keptContent(ctx)
	if err != nil {
		return err
	}
	p.record(s.receipt)
	return d.put(ctx, p, s.before, from)
}

// replacedBy names the owner of a later install at the path, if there was one.
func (r *rollbackPlanner) replacedBy(p place, s *span) string {
	if p.receipt == nil || p.receipt.SameContent(s.after) || p.receipt.SameContent(s.before) {
		return ""
	}
	if others := r.otherClaims(p); len(others) > 0 {
		return others[0].Owner
	}
	if len(p.receipt.Claims) > 0 && !p.receipt.Adopted {
		return p.receipt.Claims[0].Owner
	}
	return ""
}

// keptContent hashes a kept copy once: whoever had the file open when it was
// replaced could still write to it.
func (s *span) keptContent(ctx context.Context) (journal.Content, error) {
	var from journal.Content
	if s.receipt != nil && s.receipt.SameContent(s.before) && len(s.receipt.Claims) > 0 {
		from.Origin = &s.receipt.Claims[0].Origin
	}
	if !s.before.Is(File) {
		return from, nil
	}
	if !s.verified {
		kept, err := disk.InspectFile(ctx, s.kept)
		if disk.IgnoreAbsent(err) != nil {
			return from, err
		}
		if !kept.StateOrNil().SameContent(s.before) {
			return from, fault.Corrupt.Errorf("%s, the kept copy of %s, is missing or damaged; "+
				"install the version that you want instead", s.kept, s.path)
		}
		s.verified = true
	}
	from.Kept = s.kept
	from.Open = func(context.Context) (io.ReadCloser, error) { return disk.Open(s.kept, unix.O_RDONLY) }
	return from, nil
}
