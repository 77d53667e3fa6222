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
	"saltbridge/saltbridge/install/history"
	"saltbridge/saltbridge/install/journal"
	"saltbridge/saltbridge/install/receipt"
)

// Return is a plan that takes a release from one revision to another. To is nil
// when a run takes back the release's first install.
type Return struct {
	*Plan
	From, To *history.Revision
}

// PlanReturn plans to put all of a release's files back as they were in a kept
// revision. Without a name that is the previous one, and with a runID then only
// if that run made the current one.
func (in *Installer) PlanReturn(ctx context.Context, name, to, runID string) (*Return, error) {
	release, err := in.existingRelease(name)
	if err != nil {
		return nil, err
	}
	r := &returnPlanner{name: name, from: release.Current()}
	if r.to, err = chooseRevision(release, to, runID); err != nil {
		return nil, err
	}
	parts := r.from.Parts
	if r.to != nil {
		parts = slices.Concat(parts, r.to.Parts)
	}
	purpose := journal.Intent{Returns: name}
	for _, part := range parts {
		purpose.Destination = commonAncestor(purpose.Destination, part.Destination)
		r.mounts = append(r.mounts, part.Mounts...)
	}
	if r.to != r.from {
		// They lead to files that are not there any more.
		r.outdated, err = in.store.ChangesWhere(func(c *journal.KeptChange) bool {
			return slices.ContainsFunc(parts, func(p history.Part) bool { return p.Destination == c.Destination && p.Owner == c.Owner })
		})
		if err != nil {
			return nil, err
		}
	}
	purpose.Destination, purpose.Forgets = cmp.Or(purpose.Destination, "/"), journal.FolderNames(r.outdated)
	plan := &Plan{in: in, written: purpose.Destination, intent: purpose, fill: r.fill}
	return &Return{Plan: plan, From: r.from, To: r.to}, plan.inspect(ctx)
}

func chooseRevision(release *history.Release, to, runID string) (*history.Revision, error) {
	current := release.Current()
	previous := release.Numbered(current.Previous)
	switch {
	case to != "":
		return release.Find(to)
	case runID != "" && runID != current.RunID:
		return nil, fault.OtherRun
	case release.WentBack:
		return nil, fault.NoChange.Errorf("it is already rolled back to %s; to go further, name a revision with to=", current)
	case current.Previous == 0 && runID == "":
		return nil, fault.NoChange.Errorf("%s is its first revision; to remove its files, use uninstall", current)
	case current.Previous != 0 && previous == nil:
		return nil, fault.NoRevision.Errorf("the revision before %s is not kept; install the version that you want instead", current)
	}
	return previous, nil
}

// returnPlanner drafts the way from a release's current revision to another.
type returnPlanner struct {
	name     string
	from, to *history.Revision
	mounts   []disk.Mount
	outdated []*journal.KeptChange
}

func (r *returnPlanner) fill(ctx context.Context, d *draft) error {
	release, err := d.in.existingRelease(r.name)
	if err != nil {
		return err
	}
	var target *history.Revision
	if r.to != nil {
		target = release.Numbered(r.to.Number)
	}
	if now := release.Current(); now.Number != r.from.Number || now.List != r.from.List || r.to != nil && target == nil {
		return fault.Conflict.Errorf("it was changed again meanwhile; look at its revisions, and try again")
	}
	current, currentErr := release.Files(r.from)
	wanted, wantedErr := release.Files(target)
	if err := cmp.Or(currentErr, wantedErr); err != nil {
		return fmt.Errorf("%w; install the version that you want instead", err)
	}
	if err := checkMounted(r.mounts, sortedKeys(current.With(wanted)), func(path string) bool { return current[path] != nil }); err != nil {
		return err
	}
	if err := d.checkLedgerMounts(sortedKeys(current)); err != nil {
		return err
	}
	for _, c := range r.outdated {
		if err := d.recall(c); err != nil {
			return err
		}
	}
	leaving := map[string]func(string) bool{}
	for path, file := range current {
		if wanted[path] == nil {
			leaving[path] = file.Has
		}
	}
	if err := d.uninstall(ctx, leaving, sortedKeys(wanted)); err != nil {
		return err
	}
	removals := len(d.steps)
	for _, path := range sortedKeys(wanted) {
		if err := r.restore(ctx, d, path, current[path], wanted[path]); err != nil {
			return err
		}
	}
	if err := r.findContents(ctx, d, release, d.steps[removals:]); err != nil {
		return err
	}
	r.noteStates(d)
	d.Releases = []*history.Release{release}
	if target == nil {
		release.Revisions, release.Changed = nil, true
	} else {
		release.GoTo(target, time.Now().UTC())
	}
	return nil
}

// restore places a file by the rules of an install, in the name of its owners in that revision.
func (r *returnPlanner) restore(ctx context.Context, d *draft, path string, installed, wanted *receipt.Receipt) error {
	p, err := d.visit(ctx, path)
	if err != nil {
		return err
	}
	owner, root, entry := wanted.Maker, path, Entry{State: wanted.State}
	if len(wanted.Claims) > 0 {
		owner, entry.Origin, root = wanted.Claims[0].Owner, &wanted.Claims[0].Origin, filepath.Dir(path)
		if part := r.to.PartAt(owner, path); part != nil && (part.Destination != path || wanted.Kind != Dir) {
			root = part.Destination
		}
	}
	entry.Path, _ = filepath.Rel(root, path) // root holds it
	if err := r.takeOver(d, p, owner, installed, wanted); err != nil {
		return err
	}
	w := installation{draft: d, Request: &Request{Destination: root, Owner: owner}, root: root}
	steps := len(d.steps)
	if err := w.place(ctx, &entry); err != nil {
		return err
	}
	if len(d.steps) > steps {
		d.steps[len(d.steps)-1].Receipt = p.receipt
	}
	if len(wanted.Claims) > 1 {
		p.record(d.ReceiptAfter(path).With(wanted.Claims[1:]))
	}
	return nil
}

// takeOver gives the owner the claims that the release has at p.
func (r *returnPlanner) takeOver(d *draft, p place, owner string, installed, wanted *receipt.Receipt) error {
	if p.receipt == nil {
		return nil
	}
	ours := map[string]bool{}
	for _, claim := range p.receipt.Claims {
		ours[claim.Owner] = installed.Has(claim.Owner) || wanted.Has(claim.Owner)
		isKnown := p.receipt.SameContent(&wanted.State) || installed != nil && p.receipt.SameContent(&installed.State)
		if !ours[claim.Owner] && !isKnown && !claim.ByHand {
			return fault.Conflict.Errorf("%s has since been installed by %q; uninstall that, or roll it back first", p.path, claim.Owner)
		}
	}
	if now := p.now.StateOrNil(); now != nil && !now.SameContent(&p.receipt.State) && !now.SameContent(&wanted.State) {
		d.warnf("%s was changed after it was installed; that version is not kept", p.path)
	}
	next := p.receipt.HandedOver(ours, owner)
	if next.IsDestination() && wanted.Kind != Dir {
		next = &receipt.Receipt{State: next.State, Claims: []receipt.Claim{{Owner: owner}}}
	}
	if !slices.Equal(next.Claims, p.receipt.Claims) {
		p.record(next)
	}
	return nil
}

// findContents prefers the old files of the outdated changes to the release's
// copies, since those can be linked back on a full disk.
func (r *returnPlanner) findContents(ctx context.Context, d *draft, release *history.Release, steps []journal.Step) error {
	linkable := map[string]string{}
	for _, c := range r.outdated {
		for i := range c.Steps {
			if s := &c.Steps[i]; s.Old.Is(File) {
				linkable[s.Old.SHA256+s.Path] = c.CopyPath(i)
			}
		}
	}
	for i := range steps {
		s := &steps[i]
		if !s.New.Is(File) {
			continue
		}
		copied := filepath.Join(release.Dir, s.New.SHA256)
		source := cmp.Or(linkable[s.New.SHA256+s.Path], copied)
		from, intact, err := d.keptContent(ctx, source, s.New)
		if intact && source != copied {
			from.Kept = source
		} else if source != copied {
			from, intact, err = d.keptContent(ctx, copied, s.New)
		}
		if !intact {
			return errors.Join(err, fault.Corrupt.Errorf("%s, the kept copy of %s, is missing or damaged; "+
				"install the version that you want instead", copied, s.Path))
		}
		s.Open, s.Kept = from.Open, from.Kept
	}
	return nil
}

// noteStates finds the states whose files the steps change.
func (r *returnPlanner) noteStates(d *draft) {
	for _, part := range r.from.Parts {
		changes := func(s journal.Step) bool { return s.Receipt.Has(part.Owner) && disk.Within(s.Path, part.Destination) }
		if part.State != "" && r.to != r.from && slices.ContainsFunc(d.steps, changes) {
			d.states[part.State] = true
		}
	}
}

// commonAncestor takes an empty first path for none.
func commonAncestor(ancestor, path string) string {
	ancestor = cmp.Or(ancestor, path)
	for !disk.Within(path, ancestor) {
		ancestor = filepath.Dir(ancestor)
	}
	return ancestor
}
