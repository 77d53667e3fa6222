package image

import (
	"context"
	"os"
)

// Selection says what to take from an image.
type Selection struct {
	// Sources are paths in the image; the first that exists is taken.
	Sources []string
	// Include and Exclude are globs on paths below a directory.
	Include, Exclude []string
}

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

// Tree is the outcome of a selection.
type Tree struct {
	// Source is the one of Selection.Sources that was taken.
	Source string
	// Entries begin with ".", a File or a Dir; parents precede their children.
	Entries []Entry
	// Warnings name what was left out.
	Warnings []string
}

// IsDir reports whether the source is a directory.
func (t *Tree) IsDir() bool { return t.Entries[0].Type == Dir }

// Fetch makes sure that the cache holds every file, and keeps them there until
// Close. It may download, so call it only when there is something to install,
// and before taking a lock.
func (t *Tree) Fetch(ctx context.Context) error { return errPending }

// Open returns a file's verified content, after Fetch. The caller copies it
// without hashing and closes it. It must not be linked or changed.
func (t *Tree) Open(entry Entry) (*os.File, error) { return nil, errPending }

// Close lets the cache evict the files.
func (t *Tree) Close() {}
