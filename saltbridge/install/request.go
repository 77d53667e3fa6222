package install

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"
)

// Plan compares a request with the host. It writes nothing, and reads no file
// that is unchanged since its receipt.
func (in *Installer) Plan(ctx context.Context, request Request) (*Plan, error) {
	root, err := in.resolveDestination(request.Destination)
	if err != nil {
		return nil, err
	}
	wanted, err := request.index()
	if err != nil {
		return nil, err
	}
	plan := &Plan{in: in, written: request.Destination, intent: intent{Destination: root, RunID: request.RunID, Owner: request.Owner}}
	plan.fill = func(ctx context.Context, d *draft) error {
		w := wish{draft: d, Request: &request, root: root, wanted: wanted}
		return w.fill(ctx)
	}
	return plan, plan.inspect(ctx)
}

func (in *Installer) resolveDestination(destination string) (string, error) {
	if !filepath.IsAbs(destination) {
		return "", failf(ErrInvalid, "the destination %q is not an absolute path", destination)
	}
	root, err := resolveParent(filepath.Clean(destination))
	switch {
	case err != nil:
		return "", err
	case !utf8.ValidString(root):
		return "", failf(ErrInvalid, "the path %q is not valid UTF-8", root)
	case within(root, in.dir):
		return "", failf(ErrRefused, "%s is where the installer keeps its own records", in.dir)
	}
	return root, nil
}

// index checks the entries, and maps their paths to their kinds.
func (r *Request) index() (map[string]Kind, error) {
	if len(r.Entries) == 0 || r.Entries[0].Path != "." {
		return nil, failf(ErrInvalid, "the first entry must be the destination itself")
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
			return nil, failf(ErrInvalid, "the entry %q %s", entry.Path, problem)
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
	case strings.HasPrefix(filepath.Base(e.Path), temporaryPrefix):
		return "has a name that is reserved for temporary files"
	case e.UID < 0 || e.GID < 0 || e.Mode > 0o7777:
		return "has an impossible owner or mode"
	case e.Kind == Symlink && (e.Target == "" || filepath.IsAbs(e.Target) || !filepath.IsLocal(filepath.Join(filepath.Dir(e.Path), e.Target))):
		return "is a link that leaves the destination"
	case e.Kind == File && (e.Open == nil || e.SHA256 == ""):
		return "has no content"
	case e.Kind != File && e.Kind != Dir && e.Kind != Symlink:
		return "is not a file, a directory or a link"
	}
	return ""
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

// wish drafts a request.
type wish struct {
	*draft
	*Request
	root   string
	wanted map[string]Kind
}

func (w *wish) fill(ctx context.Context) error {
	if w.Clean {
		if err := w.clean(ctx, "."); err != nil {
			return err
		}
	}
	for i := range w.Entries {
		if err := w.place(ctx, &w.Entries[i]); err != nil {
			return err
		}
	}
	return nil
}

func (w *wish) place(ctx context.Context, entry *Entry) error {
	path := filepath.Join(w.root, entry.Path)
	if within(path, w.in.dir) {
		return failf(ErrRefused, "%s is where the installer keeps its own records", w.in.dir)
	}
	p, err := w.visit(ctx, path)
	if err != nil {
		return err
	}
	want, now, isRoot := entry.want(), p.now.state(), entry.Path == "."
	if err := w.checkReplaceable(p, want, isRoot); err != nil {
		return err
	}
	// The destination, and directories that others made or share, keep their
	// mode and owner.
	settled := now.equal(want) || now.is(Dir) && want.is(Dir) && (isRoot || !p.receipt.madeFor(w.Owner))
	if !settled {
		if err := w.put(ctx, p, want, content{open: entry.Open, origin: entry.Origin}); err != nil {
			return err
		}
	}
	if isRoot && want.is(Dir) {
		if !settled {
			p.record(nil)
		}
		return nil
	}
	if settled && want.is(File) && (p.receipt == nil || p.receipt.Stamp != p.now.stamp) {
		w.vouched[path], w.vouched[filepath.Dir(path)] = true, true
	}
	p.record(w.receiptFor(p, entry, settled))
	return nil
}

// checkReplaceable refuses what is more likely a slip than a wish.
func (w *wish) checkReplaceable(p place, want *State, isRoot bool) error {
	now, ours := p.now.state(), p.receipt.madeFor(w.Owner)
	switch {
	case now.is(Dir) && !want.is(Dir) && !ours:
		return failf(ErrRefused, "%s is a directory, where a %s is wanted; a destination for one file includes the file's name", p.path, want.Kind)
	case isRoot && now.is(File) && want.is(Dir) && !ours:
		return failf(ErrRefused, "%s is a file, where a directory is wanted", p.path)
	case isRoot && now.is(Symlink):
		return w.checkLink(p.path)
	}
	return nil
}

// layoutDirs hold the links that the system itself is found through, such as
// /bin, /usr/sbin and /var/run.
var layoutDirs = []string{"/", "/usr", "/usr/local", "/var"}

// checkLink judges the replacing of a link, which hides all that it leads to.
func (w *wish) checkLink(path string) error {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return nil
	}
	target, err := resolve(path)
	if err != nil {
		return err
	}
	if slices.Contains(layoutDirs, filepath.Dir(path)) {
		return failf(ErrRefused, "%s is a link to the directory %s, and replacing it would break the host; name that directory, or remove the link", path, target)
	}
	w.warnf("replacing the link %s hides the files of %s; to install beside them, keep the link or roll it back, and name that directory", path, target)
	return nil
}

func (w *wish) receiptFor(p place, entry *Entry, settled bool) *receipt {
	mine := claim{Owner: w.Owner}
	if entry.Origin != nil && entry.Kind != Dir {
		mine.Origin = *entry.Origin
	}
	next := &receipt{State: *entry.want(), Claims: p.receipt.others(w.Owner)}
	if settled {
		next.State, next.Stamp = p.now.State, p.now.stamp
	}
	continues := p.receipt != nil && p.receipt.sameContent(&next.State)
	next.Adopted = settled && (!continues || p.receipt.Adopted)
	if len(next.Claims) > 0 && (!continues || entry.Kind != Dir && p.receipt.State != next.State) {
		w.warnf("%s was installed differently by %q; if both states stay, each run will change it", p.path, next.Claims[0].Owner)
		next.Claims = nil
	}
	next.Claims = append(next.Claims, mine)
	slices.SortFunc(next.Claims, func(a, b claim) int { return strings.Compare(a.Owner, b.Owner) })
	return next
}

// clean gives up the owner's unwanted claims below dir, deepest first.
func (w *wish) clean(ctx context.Context, dir string) error {
	ledger, err := w.ledger(filepath.Join(w.root, dir))
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(ledger.Receipts)) {
		path, r := filepath.Join(dir, name), ledger.Receipts[name]
		if r.Kind == Dir {
			if err := w.clean(ctx, path); err != nil {
				return err
			}
		}
		if w.wanted[path] == "" && r.claimedBy(w.Owner) {
			if err := w.giveUp(ctx, filepath.Join(w.root, path)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *wish) giveUp(ctx context.Context, path string) error {
	p, err := w.visit(ctx, path)
	if err != nil {
		return err
	}
	if p.receipt.Adopted && len(p.receipt.Claims) == 1 {
		p.record(nil)
		return nil
	}
	return w.withdraw(p, w.Owner, &p.receipt.State)
}

// withdraw ends an owner's claim, and removes the path unless somebody else
// wants it, has changed it, or keeps files in it.
func (d *draft) withdraw(p place, owner string, installed *State) error {
	if others := p.receipt.others(owner); len(others) > 0 {
		shared := *p.receipt
		shared.Claims = others
		p.record(&shared)
		return nil
	}
	p.record(nil)
	switch {
	case p.now == nil:
		return nil
	case !p.now.sameContent(installed):
		d.warnf("%s was changed after it was installed, so it was left in place", p.path)
		return nil
	case p.now.Kind == Dir:
		if emptied, err := d.emptied(p.path); !emptied || err != nil {
			return err
		}
	}
	d.remove(p)
	return nil
}
