package installing

import (
	"fmt"
	"path/filepath"
	"strings"

	"saltbridge/saltbridge/install"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
)

// Destination is an absolute path. It is clean but for a slash at its end,
// which says that it is a directory.
type Destination string

func (*Destination) ArgType() string { return "text" }

func (d *Destination) DecodeArg(value any) error {
	text, err := arg.DecodeText(value)
	if err != nil {
		return err
	}
	if !filepath.IsAbs(text) {
		return fmt.Errorf("want an absolute path, got %q", text)
	}
	*d = DestinationOf(text)
	return nil
}

// DestinationOf cleans an absolute path.
func DestinationOf(path string) Destination {
	clean := filepath.Clean(path)
	if _, last := filepath.Split(path); clean != "/" && (last == "" || last == "." || last == "..") {
		clean += "/"
	}
	return Destination(clean)
}

// Path is the same with and without the slash.
func (d Destination) Path() string { return filepath.Clean(string(d)) }

// IsDirectory reports whether the destination ends in a slash.
func (d Destination) IsDirectory() bool { return strings.HasSuffix(string(d), "/") }

// CheckDestination is for content that a container has yet to write.
func (in Installer) CheckDestination(call *op.Call, to Destination) error {
	installer, err := in.Open(call)
	if err != nil {
		return err
	}
	return installer.CheckDestination(string(to))
}

// Entries returns what the destination should hold for a source's entries. One
// file goes into a directory under the name that it has in the source.
func (d Destination) Entries(entries []install.Entry, style Style) []install.Entry {
	if !d.IsDirectory() || entries[0].Kind == install.Dir {
		return entries
	}
	file := entries[0]
	file.Path = filepath.Base(file.Origin.Source)
	return []install.Entry{style.Directory(), file}
}
