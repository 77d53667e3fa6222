package layers

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/globs"
)

const maxWarnings = 20

// Links that fork at each level make a small image endless. Refusing it only at
// the limit on entries would take seconds, and hundreds of megabytes. So once
// more than freeRoutes paths lead to a directory, its entries count as repeats.
const (
	freeRoutes = 16
	maxRepeats = 500_000
)

// selector makes one selection from a view. "rel" is a path below the source,
// and "real" one in the image with no links in it.
type selector struct {
	*reading
	view      view
	selection *image.Selection

	listing image.Listing
	places  []place // of the files among the entries, in order
	// installed maps real to rel for what is in the listing.
	installed map[string]string
	links     []item
	// linkRels maps real to rel for the included links.
	linkRels  map[string]string
	unmatched []string
	leftOut   int
	// followed holds where each link leads, since many paths may lead to one link.
	followed map[string]destination
	// visited counts paths below the source, and pathBytes their length.
	visited, pathBytes int
	bytes              int64
	// routes counts the paths through links to each directory.
	routes  map[string]int
	repeats int
}

// item is one path below the source. It is small, since links can make millions.
type item struct {
	real, rel string
	// through is the last link to a directory that was entered to get here.
	through *hop
	// waiting, if set, is the parent, which joins the listing with its first entry.
	waiting *waitingDir
	// covered is true when an include matches the path or a directory above it.
	covered bool
}

type hop struct {
	link   string
	before *hop
}

// passed reports whether one of the links lies in dir.
func (h *hop) passed(dir string) bool {
	for ; h != nil; h = h.before {
		if within(h.link, dir) {
			return true
		}
	}
	return false
}

type waitingDir struct {
	item
	added bool
}

func newSelector(view view, reading *reading, selection image.Selection) *selector {
	return &selector{
		reading: reading, view: view, selection: &selection, unmatched: slices.Clone(selection.Include),
		installed: map[string]string{}, linkRels: map[string]string{},
		followed: map[string]destination{}, routes: map[string]int{},
	}
}

func (s *selector) run(ctx context.Context) (*image.Listing, error) {
	root, err := s.findSource(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.visit(ctx, item{real: root, rel: "."}); err != nil {
		return nil, err
	}
	// Settling a link to a directory can turn up more links.
	for len(s.links) > 0 {
		link := s.links[0]
		s.links = s.links[1:]
		if err := s.settle(ctx, link); err != nil {
			return nil, err
		}
	}
	return s.finish(ctx)
}

func (s *selector) follow(ctx context.Context, p string) (destination, error) {
	if at, known := s.followed[p]; known {
		return at, nil
	}
	at, err := follow(p, func(p string) (inode, error) {
		found, err := s.view.peek(ctx, p)
		if found.Kind == symlink {
			s.wants.followLink(p, found.Link)
		}
		return found, err
	})
	if err == nil {
		s.followed[p] = at
	}
	return at, err
}

func (s *selector) findSource(ctx context.Context) (string, error) {
	sources, hint := s.selection.Sources, ""
	if s.selection.Whole {
		whole, err := s.view.whole(ctx)
		if err != nil {
			return "", err
		}
		sources = []string{whole}
	}
	for _, source := range sources {
		at, err := s.follow(ctx, source)
		switch {
		case err != nil:
			return "", err
		case at.kind == special:
			return "", image.Errorf(image.ErrInvalid, "%s is a device or FIFO", source)
		case at.kind == regular && len(s.selection.Include)+len(s.selection.Exclude) > 0:
			return "", image.Errorf(image.ErrInvalid, "%s is a file, and include and exclude need a directory", source)
		case at.kind != none:
			s.listing.Source = source
			return at.path, nil
		case len(at.links) > 0:
			hint = fmt.Sprintf("; %s is a dangling link", source)
		case strings.ContainsAny(source, "*?"):
			hint = "; source takes no globs, but include does"
		}
	}
	if hint == "" {
		clear(s.wants)
		s.guessing = true
		hint = suggest(ctx, s.view, sources)
	}
	if s.isArchive() {
		return "", image.Errorf(image.ErrNoPath, "the archive has no such path%s", hint)
	}
	return "", image.Errorf(image.ErrNoPath, "the image has no such path%s", hint)
}

func (s *selector) visit(ctx context.Context, at item) error {
	s.visited, s.pathBytes = s.visited+1, s.pathBytes+len(at.rel)
	if err := s.Limits.CheckIndex(s.visited, s.pathBytes); err != nil {
		return fmt.Errorf("%w, counting each linked directory again; narrow source, or exclude the links", err)
	}
	if len(at.rel) > image.MaxPathBytes {
		return image.Errorf(image.ErrLimit, "the path %.80q… is longer than the limit of %d bytes", at.rel, image.MaxPathBytes)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	found, err := s.view.stat(ctx, at.real)
	if err != nil {
		return err
	}
	at.covered = at.covered || at.rel != "." && globs.Match(s.selection.Include, at.rel)
	included := s.includes(at)
	switch {
	case found.Kind == directory:
		return s.visitDirectory(ctx, at, found)
	case found.Kind == symlink:
		if _, seen := s.linkRels[at.real]; included && !seen {
			s.linkRels[at.real] = at.rel
		}
		if included || globs.MayMatchBelow(s.selection.Include, at.rel) {
			s.links = append(s.links, at)
		}
	case found.Kind == regular && included:
		return s.add(ctx, at, found)
	case included:
		s.leaveOut(at, "is a device or FIFO")
	}
	return nil
}

func (s *selector) includes(at item) bool {
	return at.covered || at.rel == "." || len(s.selection.Include) == 0
}

func (s *selector) visitDirectory(ctx context.Context, dir item, found inode) error {
	child := item{through: dir.through, covered: dir.covered}
	switch {
	case s.includes(dir):
		if err := s.add(ctx, dir, found); err != nil {
			return err
		}
	case globs.MayMatchBelow(s.selection.Include, dir.rel):
		child.waiting = &waitingDir{item: dir}
	default:
		return nil
	}
	names, err := s.view.list(ctx, dir.real)
	if err != nil {
		return err
	}
	if err := s.countRoute(dir, len(names)); err != nil {
		return err
	}
	for _, name := range names {
		child.real, child.rel = path.Join(dir.real, name), path.Join(dir.rel, name)
		if globs.Match(s.selection.Exclude, child.rel) {
			continue
		}
		if err := s.visit(ctx, child); err != nil {
			return err
		}
	}
	return nil
}

func (s *selector) countRoute(dir item, entries int) error {
	if dir.through == nil {
		return nil
	}
	if s.routes[dir.real]++; s.routes[dir.real] > freeRoutes {
		s.repeats += 1 + entries
	}
	if s.repeats > maxRepeats {
		return image.Errorf(image.ErrLimit, "links lead to directories such as %.80q so often that they repeat more entries than the limit of %d; "+
			"narrow source, or exclude the links", dir.real, maxRepeats)
	}
	return nil
}

// settle keeps a link whose target is installed, and else puts the target in
// its place.
func (s *selector) settle(ctx context.Context, link item) error {
	found, err := s.view.stat(ctx, link.real)
	if err != nil {
		return err
	}
	at, err := s.follow(ctx, link.real)
	if err != nil && !isLinkLoop(err) {
		return err
	}
	included := s.includes(link)
	target, kept := s.installedTarget(at)
	switch {
	case !included && at.kind != directory:
	case err != nil:
		s.leaveOut(link, "is a loop of links")
	case at.kind == none:
		s.leaveOut(link, fmt.Sprintf("is a dangling link to %q", found.Link))
	case included && kept:
		if found.Link, err = filepath.Rel(path.Dir(link.rel), target); err != nil {
			return err
		}
		return s.add(ctx, link, found)
	default:
		inPlace := link
		inPlace.real, inPlace.through = at.path, &hop{link.real, link.through}
		if !inPlace.through.passed(at.path) {
			s.wants.add(at.path, want{s.selection, link.rel})
			return s.visit(ctx, inPlace)
		}
		if included {
			s.leaveOut(link, fmt.Sprintf("is a link to %q, which contains it", at.path))
		}
	}
	return nil
}

// installedTarget gives the first stop on a link's way that is installed too,
// so that a chain of links stays a chain.
func (s *selector) installedTarget(at destination) (string, bool) {
	final, installed := s.installed[at.path]
	if len(at.links) > 1 && (installed || at.kind == regular) {
		for _, stop := range at.links[1:] {
			if rel, ok := s.linkRels[stop]; ok {
				return rel, true
			}
		}
	}
	return final, installed
}

func (s *selector) add(ctx context.Context, at item, found inode) error {
	if parent := at.waiting; parent != nil && !parent.added {
		parent.added = true
		dir, err := s.view.stat(ctx, parent.real)
		if err == nil {
			err = s.add(ctx, parent.item, dir)
		}
		if err != nil {
			return err
		}
	}
	s.unmatched = slices.DeleteFunc(s.unmatched, func(glob string) bool { return at.covered && globs.Covers(glob, at.rel) })
	entry := image.Entry{Path: at.rel, Type: image.Dir, Mode: uint32(found.Mode), UID: int(found.UID), GID: int(found.GID)}
	switch found.Kind {
	case regular:
		entry.Type, entry.Size = image.File, found.Size
		if found.Capabilities != "" {
			entry.Capabilities = []byte(found.Capabilities)
		}
		s.places = append(s.places, found.place)
	case symlink:
		entry.Type, entry.Link, entry.Mode = image.Symlink, found.Link, 0o777
	}
	// A file that took a link's place is not its target, installed.
	replacesLink := found.Kind == regular && at.through != nil && s.linkRels[at.through.link] == at.rel
	if _, seen := s.installed[at.real]; !seen && found.Kind != symlink && !replacesLink {
		s.installed[at.real] = at.rel
	}
	s.listing.Entries = append(s.listing.Entries, entry)
	s.bytes += entry.Size
	return s.Limits.CheckBytes(s.bytes)
}

func (s *selector) leaveOut(at item, why string) {
	if s.leftOut++; s.leftOut <= maxWarnings {
		s.listing.Warnings = append(s.listing.Warnings,
			fmt.Sprintf("left out %q, which %s", path.Join(s.listing.Source, at.rel), why))
	}
}

func (s *selector) finish(ctx context.Context) (*image.Listing, error) {
	entries := s.listing.Entries
	switch {
	case len(s.unmatched) > 0:
		return nil, image.Errorf(image.ErrNoPath, "nothing to install in %s matches the include %q", s.listing.Source, s.unmatched[0])
	case len(s.selection.Exclude) > 0 && len(entries) == 1:
		return nil, image.Errorf(image.ErrNoPath, "nothing to install is left in %s after exclude", s.listing.Source)
	case s.leftOut > maxWarnings:
		s.listing.Warnings = append(s.listing.Warnings, fmt.Sprintf("left out %d more", s.leftOut-maxWarnings))
	}
	sums, err := s.view.sums(ctx, s.places)
	if err != nil {
		return nil, err
	}
	for i := range entries {
		if entries[i].Type == image.File {
			entries[i].SHA256, sums = sums[0], sums[1:]
		}
	}
	slices.SortFunc(entries[1:], func(a, b image.Entry) int { return strings.Compare(a.Path, b.Path) })
	return &s.listing, nil
}
