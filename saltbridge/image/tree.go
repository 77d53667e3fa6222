package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
)

// Type is the kind of an entry.
type Type string

// The types. A hard link is listed as a file.
const (
	File    Type = "file"
	Dir     Type = "dir"
	Symlink Type = "symlink"
)

// Entry is one thing to install.
type Entry struct {
	// Path is relative to the source, clean, and never leaves it. It is "." for
	// the source itself.
	Path string
	Type Type
	// Mode holds the Unix permission bits, with setuid, setgid and sticky.
	Mode     uint32
	UID, GID int
	// Capabilities is the raw value of the attribute security.capability.
	Capabilities []byte
	// Link is a symlink's target: relative, and another entry of the tree.
	Link string
	// Size and SHA256 (hexadecimal) are set for files.
	Size   int64
	SHA256 string
}

// Listing is the outcome of a selection.
type Listing struct {
	// Source is the one of Selection.Sources that was taken.
	Source string
	// Entries begin with ".", a File or a Dir; parents precede their children.
	Entries []Entry
	// Warnings name what was left out.
	Warnings []string
}

// IsDir reports whether the source is a directory.
func (l *Listing) IsDir() bool { return l.Entries[0].Type == Dir }

// Totals counts the files and their bytes.
func (l *Listing) Totals() (files int, bytes int64) {
	for _, entry := range l.Entries {
		if entry.Type == File {
			files, bytes = files+1, bytes+entry.Size
		}
	}
	return files, bytes
}

// Tree is a listing with access to its content. Only Open may be called from
// several goroutines at once.
type Tree struct {
	Listing

	image     *Image
	selection Selection
	lease     *lease
	// path is where the listing is kept.
	path string
}

func (t *Tree) missing() *Entry {
	for _, entry := range t.Entries {
		if entry.Type == File && !t.image.store.hasFile(entry.SHA256) {
			return &entry
		}
	}
	return nil
}

// Fetch makes sure that the cache holds every file, and keeps them there until
// Close. It may download, so call it only when there is something to install,
// and before taking a lock.
func (t *Tree) Fetch(ctx context.Context) error {
	if err := t.fetch(ctx); err != nil {
		return err
	}
	if err := t.noteIntent(); err != nil {
		return t.failure(err)
	}
	return nil
}

func (t *Tree) fetch(ctx context.Context) error {
	for _, entry := range t.Entries {
		if entry.Type != File {
			continue
		}
		if err := t.lease.pin(entry.SHA256); err != nil {
			return t.failure(err)
		}
		touch(t.image.store.stampPath(entry.SHA256))
	}
	lost := t.missing()
	if lost == nil {
		return nil
	}
	if _, err := t.read(ctx, true); err != nil {
		if t.wasStaged() {
			err = fmt.Errorf("%w; its staged copy of %s is damaged or has left the cache, so stage it again", err, path.Join(t.Source, lost.Path))
		}
		return t.failure(err)
	}
	if entry := t.missing(); entry != nil {
		return t.failure(Errorf(ErrCorrupt, "%s no longer has the SHA-256 %s that it had in the same image before", entry.Path, entry.SHA256))
	}
	return nil
}

// Open returns a file's verified content, after Fetch. The caller copies it
// without hashing and closes it. It must not be linked or changed.
func (t *Tree) Open(entry Entry) (*os.File, error) {
	file, err := t.image.store.openFile(entry.SHA256)
	if err != nil {
		return nil, t.failure(err)
	}
	return file, nil
}

// Close lets the cache evict the files.
func (t *Tree) Close() { t.lease.release() }

// read makes the selection from the image itself. Without content, files whose
// sums are known already are not read.
func (t *Tree) read(ctx context.Context, withContent bool) (listing *Listing, err error) {
	t.image.mutex.Lock()
	expected := slices.Clone(t.image.expected)
	t.image.mutex.Unlock()
	err = t.image.withContent(ctx, func(content *Content) error {
		reading := &reading{lease: t.lease, wants: wants{}, withContent: withContent, query: t.image.request.Query}
		var view view
		if content.Merged != nil {
			view = newMergedView(reading, content.Merged)
		} else {
			if err := (Identity{Digest: t.image.Digest, ID: t.image.ID, Layers: content.Layers}).validate(); err != nil {
				return err
			}
			view = newLayeredView(reading, content)
			for _, selection := range expected {
				reading.wants.addSelection(selection)
			}
		}
		reading.wants.addSelection(t.selection)
		listing, err = selectFrom(ctx, view, reading, t.selection)
		return err
	})
	return listing, err
}

func (t *Tree) failure(err error) error {
	if errors.Is(err, ErrNoPath) {
		err = t.image.Explain(err)
	}
	return fmt.Errorf("cannot read %s from %s: %w", strings.Join(t.selection.Sources, " or "), t.image.Reference, err)
}
