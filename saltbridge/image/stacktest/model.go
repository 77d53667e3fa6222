package stacktest

import (
	"archive/tar"
	"maps"
	"path"
	"slices"
	"strings"
)

// Node is a file of the model. Hard links share one.
type Node struct {
	// Entry's Name means nothing here.
	Entry
	Children map[string]*Node
}

func newDir() *Node {
	return &Node{Entry: Entry{Type: tar.TypeDir, Mode: 0o755}, Children: map[string]*Node{}}
}

// Apply gives the filesystem of a stack, bottom layer first.
func Apply(stack []Layer) *Node {
	root := newDir()
	for _, layer := range stack {
		unpacked := newDir()
		for _, entry := range layer {
			unpacked.unpack(entry, root)
		}
		root.overlay(unpacked)
	}
	return root
}

// unpack adds an entry to one layer's own directory. Whiteouts stay as files.
func (n *Node) unpack(entry Entry, below *Node) {
	dir, name := path.Split(path.Clean("/" + entry.Name))
	if name == "" {
		return
	}
	parent := n.makeDirs(dir)
	node := &Node{Entry: entry}
	switch old := parent.Children[name]; {
	case entry.Type == tar.TypeDir && old != nil && old.Type == tar.TypeDir:
		node.Children = old.Children
	case entry.Type == tar.TypeDir:
		node.Children = map[string]*Node{}
	case entry.Type == tar.TypeLink:
		if node = n.Lstat(entry.Link); node == nil {
			copiedUp := *below.Lstat(entry.Link)
			node = &copiedUp
		}
		node.Mode, node.UID, node.GID, node.Capabilities = entry.Mode, entry.UID, entry.GID, entry.Capabilities
	}
	parent.Children[name] = node
}

func (n *Node) makeDirs(dir string) *Node {
	if found, _ := n.Resolve(dir); found != nil {
		return found
	}
	above, name := path.Split(path.Clean(dir))
	made := newDir()
	n.makeDirs(above).Children[name] = made
	return made
}

func (n *Node) overlay(upper *Node) {
	if upper.Children[".wh..wh..opq"] != nil {
		clear(n.Children)
	}
	for name := range upper.Children {
		if hidden, ok := strings.CutPrefix(name, ".wh."); ok {
			delete(n.Children, hidden)
		}
	}
	for name, node := range upper.Children {
		switch old := n.Children[name]; {
		case strings.HasPrefix(name, ".wh."):
		case node.Type != tar.TypeDir:
			n.Children[name] = node
		default:
			if old == nil || old.Type != tar.TypeDir {
				n.Children[name] = newDir()
			}
			n.Children[name].Entry = node.Entry
			n.Children[name].overlay(node)
		}
	}
}

// Resolve follows every link, with n as the root. It gives the node and its
// path, or nil for a path that is missing or loops.
func (n *Node) Resolve(p string) (*Node, string) {
	budget := 40
	return n.resolve(n, "/", p, &budget)
}

func (n *Node) resolve(at *Node, atPath, p string, budget *int) (*Node, string) {
	if path.IsAbs(p) {
		at, atPath = n, "/"
	}
	for name := range strings.SplitSeq(p, "/") {
		if at == nil || at.Type != tar.TypeDir {
			return nil, ""
		}
		switch child := at.Children[name]; {
		case name == "" || name == ".":
		case name == "..":
			at, atPath = n.Resolve(path.Dir(atPath))
		case child == nil || child.Type != tar.TypeSymlink:
			at, atPath = child, path.Join(atPath, name)
		case *budget == 0:
			return nil, ""
		default:
			*budget--
			at, atPath = n.resolve(at, atPath, child.Link, budget)
		}
	}
	return at, atPath
}

// Lstat follows all links but the last.
func (n *Node) Lstat(p string) *Node {
	dir, name := path.Split(path.Clean("/" + p))
	parent, _ := n.Resolve(dir)
	if parent == nil || name == "" {
		return parent
	}
	return parent.Children[name]
}

// Walk visits n, which is at p, and all below it, in order.
func (n *Node) Walk(p string, visit func(p string, node *Node)) {
	visit(p, n)
	for _, name := range slices.Sorted(maps.Keys(n.Children)) {
		n.Children[name].Walk(path.Join(p, name), visit)
	}
}
