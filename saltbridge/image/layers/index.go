package layers

import (
	"math"
	"path"
	"slices"
	"strings"

	"saltbridge/saltbridge/image"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	maxNameBytes   = 255
)

// index is one layer as a runtime unpacks it: into an empty directory of its
// own, which overlayfs then stacks on the others.
type index struct {
	*nodes
	limits image.Limits
	// entries counts the headers so far, and is the next one's ordinal.
	entries uint32
	bytes   int64
	// literal turns whiteouts off, for an archive or a filesystem that is merged already.
	literal bool
	// plainFile is the path of the only entry, if the blob is no archive.
	plainFile string
}

func newIndex(limits image.Limits) *index { return &index{nodes: newNodes(), limits: limits} }

// add applies the next header. No name can leave the root.
func (x *index) add(h header) error {
	ordinal := x.entries
	x.entries++
	x.bytes += h.Size
	if err := x.check(h); err != nil {
		return err
	}
	if h.Plain {
		x.plainFile = path.Clean("/" + h.Name)
	}
	if err := x.place(h, ordinal); err != nil {
		return err
	}
	return x.limits.CheckIndex(max(x.count, int(x.entries)), len(x.text))
}

func (x *index) place(h header, ordinal uint32) error {
	dir, name := path.Split(path.Clean("/" + h.Name))
	if h.Kind == none || name == "" {
		return nil
	}
	parent, err := x.enter(dir, true)
	if err != nil {
		return err
	}
	if parent == 0 {
		return image.Errorf(image.ErrCorrupt, "the parent of %q is not a directory", h.Name)
	}
	if !x.literal && strings.HasPrefix(name, whiteoutPrefix) {
		x.addWhiteout(parent, name)
		return nil
	}
	if h.Kind == hardLink {
		return x.addHardLink(parent, name, h)
	}
	id := x.find(parent, name)
	if id == 0 || h.Kind != directory || x.at(id).kind != directory {
		id = x.insert(parent, name)
	}
	x.set(id, h)
	x.at(id).ordinal = ordinal
	return nil
}

func (x *index) check(h header) error {
	if len(h.Name) > image.MaxPathBytes || len(h.Link) > image.MaxPathBytes || len(h.Capabilities) > math.MaxUint8 {
		return image.Errorf(image.ErrLimit, "the entry %.80q has a name, link or capabilities longer than Linux allows", h.Name)
	}
	if err := checkNames(h.Name); err != nil {
		return err
	}
	return x.limits.CheckBytes(x.bytes)
}

func checkNames(p string) error {
	if len(p) > maxNameBytes && slices.ContainsFunc(strings.Split(p, "/"),
		func(name string) bool { return len(name) > maxNameBytes }) {
		return image.Errorf(image.ErrLimit, "the path %.80q has a name longer than the limit of %d bytes", p, maxNameBytes)
	}
	return nil
}

// addWhiteout hides what lower layers have, never an entry of this one.
func (x *index) addWhiteout(parent nodeID, marker string) {
	if marker == opaqueMarker {
		x.at(parent).opaque = true
		return
	}
	name := marker[len(whiteoutPrefix):]
	id := x.find(parent, name)
	if id == 0 {
		id = x.insert(parent, name)
	}
	x.at(id).whiteout = true
}

// addHardLink shares the target's content as it is now. A link whose target is
// not in this layer keeps the kind hardLink, for the view to resolve.
func (x *index) addHardLink(parent nodeID, name string, h header) error {
	h.Link = path.Clean("/" + h.Link)
	dir, targetName := path.Split(h.Link)
	var target nodeID
	if targetParent, _ := x.enter(dir, false); targetParent != 0 {
		target = x.find(targetParent, targetName)
	}
	if target == 0 || x.at(x.inodeOf(target)).kind == none {
		x.set(x.insert(parent, name), h)
		return nil
	}
	target = x.inodeOf(target)
	shared := x.get(target).header
	if shared.Kind == directory {
		return image.Errorf(image.ErrCorrupt, "%q is a hard link to a directory", h.Name)
	}
	// Runtimes apply the link's attributes, and so change them for all names.
	shared.Mode, shared.UID, shared.GID, shared.Capabilities = h.Mode, h.UID, h.GID, h.Capabilities
	x.set(target, shared)
	link := x.at(x.insert(parent, name))
	link.inode, link.kind = target, shared.Kind
	return nil
}

// enter finds a directory, through this layer's own symlinks, and may create
// what is missing. It gives zero when something else is in the way.
func (x *index) enter(dir string, create bool) (nodeID, error) {
	at := rootID
	for followed := 0; dir != ""; {
		var name string
		name, dir, _ = strings.Cut(dir, "/")
		if name == "" || name == "." {
			continue
		}
		if name == ".." {
			at = max(x.at(at).parent, rootID)
			continue
		}
		id := x.find(at, name)
		if id == 0 || x.at(id).kind == none {
			if !create {
				return 0, nil
			}
			if err := checkNames(name); err != nil {
				return 0, err
			}
			id = x.insert(at, name)
			x.set(id, impliedDirectory)
		}
		switch x.at(id).kind {
		case directory:
			at = id
		case symlink:
			if followed++; followed > image.MaxLinks {
				return 0, image.ErrLinkDepth
			}
			link := x.get(id).Link
			if path.IsAbs(link) {
				at = rootID
			}
			dir = link + "/" + dir
		default:
			return 0, nil
		}
	}
	return at, nil
}

// locate finds a path without following links. It also says whether this layer
// hides what lower ones have at that path, or in it if it is a directory.
func (x *index) locate(p string) (id nodeID, hides bool) {
	id = rootID
	hides = x.at(id).opaque
	for rest := p[1:]; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		if id = x.find(id, name); id == 0 {
			return 0, hides
		}
		e := x.at(id)
		if e.kind == none || e.kind != directory && rest != "" {
			return 0, true
		}
		hides = hides || e.opaque || e.whiteout || e.kind != directory
	}
	return id, hides
}
