package image

// Type is the kind of an entry.
type Type string

// The types. A hard link is listed as a file.
const (
	File    Type = "file"
	Dir     Type = "dir"
	Symlink Type = "symlink"
	// Special is a device, a FIFO or a socket, which is never installed.
	Special Type = "special"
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
