package layers

import (
	"context"
	"path"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/globs"
)

// Contents is what lies at and below a source.
type Contents struct {
	Source string
	// Entries have whole paths and no sums. Links are as the image has them.
	Entries []image.Entry
	// Total also counts the entries past the limit.
	Total int
}

// List follows no link but the source's own, and reads no file.
func List(ctx context.Context, content *image.Content, selection image.Selection, options Options, limit int) (*Contents, error) {
	r := &reading{Options: options, wants: wants{}}
	s := newSelector(r.viewOf(content), r, selection)
	root, err := s.findSource(ctx)
	if err != nil {
		return nil, err
	}
	contents := &Contents{Source: s.listing.Source}
	err = walk(ctx, s.view, root, ".", func(rel string, found inode) bool {
		if rel != "." && globs.Match(selection.Exclude, rel) {
			return false
		}
		if (rel != "." || found.Kind != directory) && selection.Includes(rel) {
			if contents.Total++; contents.Total <= limit {
				contents.Entries = append(contents.Entries, listed(path.Join(contents.Source, rel), found))
			}
		}
		return true
	})
	return contents, err
}

func listed(p string, found inode) image.Entry {
	entry := image.Entry{Path: p, Type: image.Special, Mode: uint32(found.Mode), UID: int(found.UID), GID: int(found.GID)}
	switch found.Kind {
	case regular:
		entry.Type, entry.Size = image.File, found.Size
	case directory:
		entry.Type = image.Dir
	case symlink:
		entry.Type, entry.Link = image.Symlink, found.Link
	}
	return entry
}

// walk visits root/rel and all below it, parents first. visit says whether to enter a directory.
func walk(ctx context.Context, files view, root, rel string, visit func(rel string, found inode) bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	real := path.Join(root, rel)
	found, err := files.stat(ctx, real)
	if err != nil || !visit(rel, found) || found.Kind != directory {
		return err
	}
	names, err := files.list(ctx, real)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := walk(ctx, files, root, path.Join(rel, name), visit); err != nil {
			return err
		}
	}
	return nil
}
