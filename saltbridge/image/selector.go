package image

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

const maxWarnings = 20

// selector makes one selection from a view. "rel" is a path below the source,
// and "real" one in the image with no links in it.
type selector struct {
	*reading
	view      view
	selection *Selection

	listing Listing
	places  []place // of the files among the entries, in order
	// installed maps real to rel for what is in the listing.
	installed map[string]string
	// waiting holds directories that join the listing with their first entry.
	waiting map[string]item
	links   []item
	// linkRels maps real to rel for the included links.
	linkRels  map[string]string
	unmatched []string
	leftOut   int
	visited   int
	bytes     int64
}

type item struct {
	inode
	real, rel string
	// through lists the links to directories that were entered to get here.
	through []string
}

func selectFrom(ctx context.Context, view view, reading *reading, selection Selection) (*Listing, error) {
	s := &selector{
		reading: reading, view: view, selection: &selection, unmatched: slices.Clone(selection.Include),
		installed: map[string]string{}, waiting: map[string]item{}, linkRels: map[string]string{},
	}
	root, err := s.findSource(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.visit(ctx, item{real: root, rel: "."}); err != nil {
		return nil, err
	}
	// Settling a link to a directory can turn up more links.
	for i := 0; i < len(s.links); i++ {
		if err := s.settle(ctx, s.links[i]); err != nil {
			return nil, err
		}
	}
	return s.finish(ctx)
}

func (s *selector) follow(ctx context.Context, p string) (destination, error) {
	return follow(p, func(p string) (inode, error) {
		found, err := s.view.peek(ctx, p)
		if found.Kind == symlink {
			s.wants.followLink(p, found.Link)
		}
		return found, err
	})
}

func (s *selector) findSource(ctx context.Context) (string, error) {
	hint := ""
	for _, source := range s.selection.Sources {
		at, err := s.follow(ctx, source)
		switch {
		case err != nil:
			return "", err
		case at.kind == special:
			return "", Errorf(ErrInvalid, "%s is a device or FIFO", source)
		case at.kind == regular && len(s.selection.Include)+len(s.selection.Exclude) > 0:
			return "", Errorf(ErrInvalid, "%s is a file, and include and exclude need a directory", source)
		case at.kind != none:
			s.listing.Source = source
			return at.path, nil
		case len(at.links) > 0:
			hint = fmt.Sprintf("; %s is a dangling link", source)
		case strings.ContainsAny(source, "*?"):
			hint = "; source takes no globs, but include does"
		}
	}
	return "", Errorf(ErrNoPath, "the image has no such path%s", hint)
}

func (s *selector) visit(ctx context.Context, at item) (err error) {
	s.visited++
	if err := s.lease.store.limits.checkIndex(s.visited, 0); err != nil {
		return err
	}
	if len(at.rel) > maxPathBytes {
		return Errorf(ErrLimit, "the path %.80q… is longer than the limit of %d bytes", at.rel, maxPathBytes)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if at.inode, err = s.view.stat(ctx, at.real); err != nil {
		return err
	}
	included := s.selection.includes(at.rel)
	switch {
	case at.Kind == directory:
		return s.visitDirectory(ctx, at, included)
	case at.Kind == symlink:
		if _, seen := s.linkRels[at.real]; included && !seen {
			s.linkRels[at.real] = at.rel
		}
		if included || s.selection.mayIncludeBelow(at.rel) {
			s.links = append(s.links, at)
		}
	case at.Kind == regular && included:
		return s.add(at)
	case included:
		s.leaveOut(at, "is a device or FIFO")
	}
	return nil
}

func (s *selector) visitDirectory(ctx context.Context, dir item, included bool) error {
	switch {
	case included:
		if err := s.add(dir); err != nil {
			return err
		}
	case s.selection.mayIncludeBelow(dir.rel):
		s.waiting[dir.rel] = dir
	default:
		return nil
	}
	names, err := s.view.list(ctx, dir.real)
	if err != nil {
		return err
	}
	for _, name := range names {
		child := item{real: path.Join(dir.real, name), rel: path.Join(dir.rel, name), through: dir.through}
		if s.selection.excludes(child.rel) {
			continue
		}
		if err := s.visit(ctx, child); err != nil {
			return err
		}
	}
	return nil
}

// settle keeps a link whose target is installed, and else puts the target in
// its place.
func (s *selector) settle(ctx context.Context, link item) error {
	at, err := s.follow(ctx, link.real)
	if err != nil && !isLinkLoop(err) {
		return err
	}
	included := s.selection.includes(link.rel)
	target, kept := s.installedTarget(at)
	switch {
	case !included && at.kind != directory:
	case err != nil:
		s.leaveOut(link, "is a loop of links")
	case at.kind == none:
		s.leaveOut(link, fmt.Sprintf("is a dangling link to %q", link.Link))
	case included && kept:
		if link.Link, err = filepath.Rel(path.Dir(link.rel), target); err != nil {
			return err
		}
		return s.add(link)
	default:
		through := append(slices.Clip(link.through), link.real)
		if !slices.ContainsFunc(through, func(entered string) bool { return within(entered, at.path) }) {
			s.wants.add(at.path, want{s.selection, link.rel})
			return s.visit(ctx, item{real: at.path, rel: link.rel, through: through})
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

func (s *selector) add(at item) error {
	if parent, ok := s.waiting[path.Dir(at.rel)]; ok {
		delete(s.waiting, parent.rel)
		if err := s.add(parent); err != nil {
			return err
		}
	}
	s.unmatched = slices.DeleteFunc(s.unmatched, func(glob string) bool { return covers(glob, at.rel) })
	entry := Entry{Path: at.rel, Type: Dir, Mode: uint32(at.Mode), UID: int(at.UID), GID: int(at.GID)}
	switch at.Kind {
	case regular:
		entry.Type, entry.Size = File, at.Size
		if at.Capabilities != "" {
			entry.Capabilities = []byte(at.Capabilities)
		}
		s.places = append(s.places, at.place)
	case symlink:
		entry.Type, entry.Link, entry.Mode = Symlink, at.Link, 0o777
	}
	// A file that took a link's place is not its target, installed.
	replacesLink := at.Kind == regular && len(at.through) > 0 && s.linkRels[at.through[len(at.through)-1]] == at.rel
	if _, seen := s.installed[at.real]; !seen && at.Kind != symlink && !replacesLink {
		s.installed[at.real] = at.rel
	}
	s.listing.Entries = append(s.listing.Entries, entry)
	s.bytes += entry.Size
	return s.lease.store.limits.checkBytes(s.bytes)
}

func (s *selector) leaveOut(at item, why string) {
	if s.leftOut++; s.leftOut <= maxWarnings {
		s.listing.Warnings = append(s.listing.Warnings, fmt.Sprintf("left out %q, which %s", path.Join(s.listing.Source, at.rel), why))
	}
}

func (s *selector) finish(ctx context.Context) (*Listing, error) {
	entries := s.listing.Entries
	switch {
	case len(s.unmatched) > 0:
		return nil, Errorf(ErrNoPath, "nothing to install in %s matches the include %q", s.listing.Source, s.unmatched[0])
	case len(s.selection.Exclude) > 0 && len(entries) == 1:
		return nil, Errorf(ErrNoPath, "nothing to install is left in %s after exclude", s.listing.Source)
	case s.leftOut > maxWarnings:
		s.listing.Warnings = append(s.listing.Warnings, fmt.Sprintf("left out %d more", s.leftOut-maxWarnings))
	}
	sums, err := s.view.sums(ctx, s.places)
	if err != nil {
		return nil, err
	}
	for i := range entries {
		if entries[i].Type == File {
			entries[i].SHA256, sums = sums[0], sums[1:]
		}
	}
	slices.SortFunc(entries[1:], func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	return &s.listing, nil
}
