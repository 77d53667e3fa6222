package ops

import (
	"fmt"
	"path/filepath"
	"strings"

	"saltbridge/saltbridge/install"
	"saltbridge/saltbridge/op"
)

// destination is an absolute path. It is clean but for a slash at its end,
// which says that it is a directory.
type destination string

func (*destination) ArgType() string { return "text" }

func (d *destination) DecodeArg(value any) error {
	text, err := decodeText(value)
	if err != nil {
		return err
	}
	if !filepath.IsAbs(text) {
		return fmt.Errorf("want an absolute path, got %q", text)
	}
	*d = destinationOf(text)
	return nil
}

func destinationOf(path string) destination {
	clean := filepath.Clean(path)
	if _, last := filepath.Split(path); clean != "/" && (last == "" || last == "." || last == "..") {
		clean += "/"
	}
	return destination(clean)
}

// path is the same with and without the slash.
func (d destination) path() string { return filepath.Clean(string(d)) }

func (d destination) isDirectory() bool { return strings.HasSuffix(string(d), "/") }

// checkDestination is for content that a container has yet to write.
func (h *Host) checkDestination(call *op.Call, to destination) error {
	installer, err := h.installer(call)
	if err != nil {
		return err
	}
	return installer.CheckDestination(string(to))
}

// hold returns what the destination should hold for a source's entries. One
// file goes into a directory under the name that it has in the source.
func (d destination) hold(entries []install.Entry, style fileStyle) []install.Entry {
	if !d.isDirectory() || entries[0].Kind == install.Dir {
		return entries
	}
	file := entries[0]
	file.Path = filepath.Base(file.Origin.Source)
	return []install.Entry{style.directory(), file}
}
