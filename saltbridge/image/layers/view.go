package layers

import (
	"archive/tar"
	"context"
	"errors"
	"path"
	"strings"

	"saltbridge/saltbridge/image"
)

// view is an image's filesystem. Paths are absolute and clean, and all but
// their last element are directories.
type view interface {
	// peek gives at least the kind and link; the kind is none for a missing path.
	peek(ctx context.Context, p string) (inode, error)
	// stat gives everything.
	stat(ctx context.Context, p string) (inode, error)
	// list gives the names in a directory that stat has seen, sorted.
	list(ctx context.Context, dir string) ([]string, error)
	// whole gives the source that a selection without one means.
	whole(ctx context.Context) (string, error)
	// sums gives the files' SHA-256.
	sums(ctx context.Context, files []place) ([]string, error)
}

type kind uint8

const (
	none kind = iota
	regular
	directory
	symlink
	hardLink
	special // a device, FIFO or socket
)

// header is what matters of a tar header. Its fields are exported for gob.
type header struct {
	Name, Link, Capabilities string
	Kind                     kind
	Mode                     uint16
	UID, GID                 uint32
	Size                     int64
	// Plain marks the one entry of a blob that is no archive.
	Plain bool
}

func headerOf(h *tar.Header) header {
	out := header{
		Name: h.Name, Capabilities: h.PAXRecords[image.CapabilityRecord],
		Kind: special, Mode: uint16(h.Mode & 0o7777), UID: uint32(h.Uid), GID: uint32(h.Gid),
	}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		out.Kind, out.Size = regular, h.Size
	case tar.TypeDir:
		out.Kind = directory
	case tar.TypeSymlink:
		out.Kind, out.Link = symlink, h.Linkname
	case tar.TypeLink:
		out.Kind, out.Link = hardLink, h.Linkname
	case tar.TypeXGlobalHeader:
		out.Kind = none
	}
	return out
}

// inode is what a path leads to. Its kind is never hardLink, and it has no name.
type inode struct {
	header
	place place
}

// place says where a view finds a file's content.
type place struct {
	layer   int
	ordinal uint32
}

// destination is where a path leads.
type destination struct {
	// path has no links in it. Its kind is none if the path leads nowhere.
	path string
	kind kind
	// links are those that stood in the last place on the way, in order.
	links []string
}

// follow resolves a path as the kernel would with the image as its root.
func follow(p string, peek func(string) (inode, error)) (destination, error) {
	at := destination{path: "/", kind: directory}
	pending := strings.Split(p, "/")
	for followed := 0; len(pending) > 0; {
		name := pending[0]
		pending = pending[1:]
		if at.kind != directory {
			return destination{links: at.links}, nil
		}
		next := path.Join(at.path, name)
		if name == "" || name == "." || name == ".." {
			at.path = next
			continue
		}
		found, err := peek(next)
		if err != nil {
			return destination{}, err
		}
		if found.Kind != symlink {
			at.path, at.kind = next, found.Kind
			continue
		}
		if followed++; followed > image.MaxLinks {
			return destination{}, image.ErrLinkDepth
		}
		if found.Link == "" {
			return destination{links: at.links}, nil
		}
		if len(pending) == 0 {
			at.links = append(at.links, next)
		}
		if path.IsAbs(found.Link) {
			at.path = "/"
		}
		pending = append(strings.Split(found.Link, "/"), pending...)
	}
	return at, nil
}

func isLinkLoop(err error) bool { return errors.Is(err, image.ErrLinkDepth) }
