package install

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/guard"
	"saltbridge/saltbridge/install/journal"
	"saltbridge/saltbridge/install/receipt"
)

// Plan compares a request with the host. It writes nothing, and reads no file
// that is unchanged since its receipt.
func (in *Installer) Plan(ctx context.Context, request Request) (*Plan, error) {
	if err := guard.CheckLength(request.Destination); err != nil {
		return nil, err
	}
	root, err := in.resolveDestination(request.Destination)
	if err != nil {
		return nil, err
	}
	wanted, err := request.index()
	if err != nil {
		return nil, err
	}
	if !request.Clean {
		wanted = nil // only cleaning asks, and it is large
	}
	if request.Owner, err = in.ownerOf(&request, root); err != nil {
		return nil, err
	}
	written := filepath.Clean(request.Destination)
	purpose := journal.Intent{Destination: root, Written: written, RunID: request.RunID, Owner: request.Owner}
	plan := &Plan{in: in, written: written, intent: purpose}
	plan.fill = func(ctx context.Context, d *draft) error {
		w := installation{draft: d, Request: &request, root: root, wanted: wanted}
		if err := w.fill(ctx); err != nil || len(d.steps) == 0 {
			return err
		}
		return w.fillRecalling(ctx)
	}
	if err := plan.inspect(ctx); err != nil {
		return nil, err
	}
	return plan, plan.draft.checkRoom()
}

func (in *Installer) resolveDestination(destination string) (string, error) {
	if !filepath.IsAbs(destination) {
		return "", fault.Invalid.Errorf("the destination %q is not an absolute path", destination)
	}
	root, err := disk.ResolveParent(filepath.Clean(destination))
	if err == nil && strings.HasSuffix(destination, "/") {
		root, err = followToDir(root)
	}
	switch {
	case err != nil:
		return "", err
	case !utf8.ValidString(root):
		return "", fault.Invalid.Errorf("the path %q is not valid UTF-8", root)
	case disk.Within(root, in.store.Dir):
		return "", fault.Refused.Errorf("%s is where the installer keeps its own records", in.store.Dir)
	}
	return root, nil
}

// followToDir follows a link to a directory. It refuses one that leads nowhere,
// since that directory may be on a disk that is not mounted yet.
func followToDir(path string) (string, error) {
	target, err := disk.Resolve(path)
	if err != nil || disk.LeadsToDir(target) {
		return target, err
	}
	return path, nil
}

// index checks the entries, and maps their paths to their kinds.
func (r *Request) index() (map[string]Kind, error) {
	if len(r.Entries) == 0 || r.Entries[0].Path != "." {
		return nil, fault.Invalid.Errorf("the first entry must be the destination itself")
	}
	kinds := make(map[string]Kind, len(r.Entries))
	for i := range r.Entries {
		entry := &r.Entries[i]
		problem := entry.problem()
		switch {
		case problem != "":
		case kinds[entry.Path] != "":
			problem = "is listed twice"
		case i > 0 && kinds[filepath.Dir(entry.Path)] != Dir:
			problem = "is not inside a listed directory"
		}
		if problem != "" {
			return nil, fault.Invalid.Errorf("the entry %q %s", entry.Path, problem)
		}
		kinds[entry.Path] = entry.Kind
	}
	return kinds, nil
}

func (e *Entry) problem() string {
	switch {
	case !filepath.IsLocal(e.Path) || filepath.Clean(e.Path) != e.Path:
		return "is not a plain path inside the destination"
	case !utf8.ValidString(e.Path) || !utf8.ValidString(e.Target) || strings.ContainsRune(e.Path, 0):
		return "has a name that is not valid UTF-8 text; exclude it"
	case strings.HasPrefix(filepath.Base(e.Path), journal.TemporaryPrefix):
		return "has a name that is reserved for temporary files"
	case e.UID < 0 || e.GID < 0 || e.Mode > 0o7777:
		return "has an impossible owner or mode"
	case e.Kind == Symlink && !e.linksInside():
		return "is a link that leaves the destination"
	case e.Kind == File && (e.Open == nil || e.SHA256 == ""):
		return "has no content"
	case e.Kind != File && e.Kind != Dir && e.Kind != Symlink:
		return "is not a file, a directory or a link"
	}
	return ""
}

func (e *Entry) linksInside() bool {
	return e.Target != "" && !filepath.IsAbs(e.Target) && filepath.IsLocal(filepath.Join(filepath.Dir(e.Path), e.Target))
}

// want is the entry's state without what does not apply to its kind.
func (e *Entry) want() *State {
	switch e.Kind {
	case Dir:
		return &State{Kind: Dir, Mode: e.Mode, UID: e.UID, GID: e.GID}
	case Symlink:
		return &State{Kind: Symlink, Target: e.Target, UID: e.UID, GID: e.GID}
	}
	return &e.State
}

// installation drafts a request.
type installation struct {
	*draft
	*Request
	root   string
	wanted map[string]Kind
	// leftovers are the unwanted files that other owners may have left behind.
	leftovers []leftover
}

// fillRecalling drafts again if the change is about to replace one that draft.recall learns from.
func (w *installation) fillRecalling(ctx context.Context) error {
	c, found := w.in.store.ChangeWithoutID(w.root)
	if !found {
		return nil
	}
	*w.draft, w.leftovers = *w.in.newDraft(w.Inspector), nil
	if err := w.recall(c); err != nil {
		return err
	}
	return w.fill(ctx)
}

func (w *installation) fill(ctx context.Context) error {
	w.entries = len(w.Entries)
	if err := w.follow(w.root, w.Release); err != nil {
		return err
	}
	if w.Clean {
		if err := w.succeedEarlierVersions(); err != nil {
			return err
		}
		if err := w.clean(ctx, "."); err != nil {
			return err
		}
		w.warnOfLeftovers()
	}
	for i := range w.Entries {
		if err := w.place(ctx, &w.Entries[i]); err != nil {
			return err
		}
	}
	return w.noteInstall()
}

func (w *installation) place(ctx context.Context, entry *Entry) error {
	path := filepath.Join(w.root, entry.Path)
	if err := w.checkPath(path, entry); err != nil {
		return err
	}
	p, err := w.visit(ctx, path)
	if err != nil {
		return err
	}
	entry = dirEntry(p, entry, w.Owner)
	want, isRoot := entry.want(), entry.Path == "."
	settled := w.canStay(p, want)
	if !settled {
		if err := w.checkReplaceable(p, want); err != nil {
			return err
		}
		if err := w.put(ctx, p, want, journal.Content{Open: entry.Open, Offer: entry.Offer, Origin: entry.Origin}); err != nil {
			return err
		}
	}
	if isRoot && want.Is(Dir) {
		p.record(destinationReceipt(p, want, w.Owner))
		return nil
	}
	if settled && want.Is(File) && (p.receipt == nil || p.receipt.Stamp != p.now.Stamp) {
		w.Restamped[path], w.Restamped[filepath.Dir(path)] = true, true
	}
	p.record(w.receiptFor(p, entry, settled))
	return nil
}

// canStay reports whether what is at p can stay as it is.
func (w *installation) canStay(p place, want *State) bool {
	switch now := p.now.StateOrNil(); {
	case now.Equal(want):
		return true
	case now.Is(Symlink) && want.Is(Symlink):
		return !p.installed() && w.isSystemLink(p.path) && leadsToSameDir(p.path, want.Target)
	}
	return false
}

func (w *installation) receiptFor(p place, entry *Entry, settled bool) *receipt.Receipt {
	mine := receipt.Claim{Owner: w.Owner, ByHand: w.ByHand}
	if entry.Origin != nil && entry.Kind != Dir {
		mine.Origin = *entry.Origin
	}
	next := &receipt.Receipt{State: *entry.want(), Claims: p.receipt.Others(w.Owner), Original: originalAt(p, settled)}
	if settled {
		next.State, next.Stamp = p.now.State, p.now.Stamp
	}
	continues := p.receipt != nil && p.receipt.SameContent(&next.State)
	next.Adopted = settled && (!continues || p.receipt.Adopted) || w.takesFromSystem(p, entry)
	next.Made = settled && continues && (p.receipt.Made || p.receipt.IsDestination())
	// A call by hand that repairs a state's file, or tries it out first, is no second owner.
	sameFile := func(c receipt.Claim) bool { return entry.Kind == Dir || c.Repository() == mine.Repository() }
	isStates := func(c receipt.Claim) bool { return !c.ByHand && sameFile(c) }
	if !w.ByHand {
		next.Claims = slices.DeleteFunc(next.Claims, func(c receipt.Claim) bool { return c.ByHand && sameFile(c) })
	} else if continues && (entry.Kind == Dir || p.receipt.State == next.State) && slices.ContainsFunc(next.Claims, isStates) {
		return next
	}
	if len(next.Claims) > 0 && (!continues || entry.Kind != Dir && p.receipt.State != next.State) {
		w.warnf("%s was installed differently by %q; if both states stay, each run will change it", p.path, next.Claims[0].Owner)
		next.Claims = nil
	}
	next.Claims = append(next.Claims, mine)
	slices.SortFunc(next.Claims, func(a, b receipt.Claim) int { return strings.Compare(a.Owner, b.Owner) })
	return next
}
