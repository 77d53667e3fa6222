package layers

import "hash/maphash"

// nodes is a tree of names. It is packed without pointers, so that half a
// million take 40 MB and none of the collector's time.
type nodes struct {
	chunks [][]node
	count  int
	text   []byte
	// slots is an open-addressed table from parent and name to node.
	slots []nodeID
	seed  maphash.Seed
}

// nodeID counts from 1; zero is no node.
type nodeID uint32

const rootID nodeID = 1

const chunkSize = 1024

type node struct {
	size                   int64
	parent, child, sibling nodeID
	// inode, if set, is the node that this one is a hard link to.
	inode nodeID
	// ordinal is the position in the tar stream.
	ordinal  uint32
	uid, gid uint32
	// text is where the name, the link and the capabilities begin.
	text                    uint32
	mode, linkLength        uint16
	nameLength, capsLength  uint8
	kind                    kind
	whiteout, opaque, stale bool
}

func newNodes() *nodes {
	n := &nodes{slots: make([]nodeID, 64), seed: maphash.MakeSeed()}
	n.at(n.insert(0, "")).setAttributes(impliedDirectory)
	return n
}

// impliedDirectory stands for a parent that a layer does not list.
var impliedDirectory = header{Kind: directory, Mode: 0o755}

func (n *nodes) at(id nodeID) *node { return &n.chunks[(id-1)/chunkSize][(id-1)%chunkSize] }

func (n *nodes) name(e *node) []byte { return n.text[e.text:][:e.nameLength] }

func (n *nodes) slot(parent nodeID, name string) *nodeID {
	mask := uint64(len(n.slots) - 1)
	for i := maphash.String(n.seed, name) + uint64(parent)*0x9e3779b97f4a7c15; ; i++ {
		slot := &n.slots[i&mask]
		if *slot == 0 {
			return slot
		}
		if e := n.at(*slot); e.parent == parent && string(n.name(e)) == name {
			return slot
		}
	}
}

func (n *nodes) find(parent nodeID, name string) nodeID { return *n.slot(parent, name) }

// insert adds an empty node, in place of any of that name. The old one stays,
// stale, for the hard links to it.
func (n *nodes) insert(parent nodeID, name string) nodeID {
	if n.count%chunkSize == 0 {
		n.chunks = append(n.chunks, make([]node, chunkSize))
	}
	if 2*n.count >= len(n.slots) {
		n.grow()
	}
	n.count++
	id := nodeID(n.count)
	e := n.at(id)
	e.parent, e.text, e.nameLength = parent, uint32(len(n.text)), uint8(len(name))
	n.text = append(n.text, name...)
	slot := n.slot(parent, name)
	if *slot != 0 {
		old := n.at(*slot)
		old.stale, e.whiteout = true, old.whiteout
	}
	*slot = id
	if parent != 0 {
		e.sibling, n.at(parent).child = n.at(parent).child, id
	}
	return id
}

func (n *nodes) grow() {
	old := n.slots
	n.slots = make([]nodeID, 2*len(old))
	for _, id := range old {
		if id != 0 {
			e := n.at(id)
			*n.slot(e.parent, string(n.name(e))) = id
		}
	}
}

func (e *node) setAttributes(h header) {
	e.kind, e.size, e.mode, e.uid, e.gid = h.Kind, h.Size, h.Mode, h.UID, h.GID
}

func (n *nodes) set(id nodeID, h header) {
	e := n.at(id)
	e.setAttributes(h)
	e.linkLength, e.capsLength = uint16(len(h.Link)), uint8(len(h.Capabilities))
	if h.Link != "" || h.Capabilities != "" {
		name := n.name(e)
		e.text = uint32(len(n.text))
		n.text = append(append(append(n.text, name...), h.Link...), h.Capabilities...)
	}
}

// inodeOf sees through a hard link.
func (n *nodes) inodeOf(id nodeID) nodeID {
	if target := n.at(id).inode; target != 0 {
		return target
	}
	return id
}

func (n *nodes) get(id nodeID) inode {
	e := n.at(n.inodeOf(id))
	text := n.text[e.text+uint32(e.nameLength):]
	return inode{
		header: header{
			Kind: e.kind, Size: e.size, Mode: e.mode, UID: e.uid, GID: e.gid,
			Link: string(text[:e.linkLength]), Capabilities: string(text[e.linkLength:][:e.capsLength]),
		},
		place: place{ordinal: e.ordinal},
	}
}

// children visits a directory's names, whiteouts included.
func (n *nodes) children(dir nodeID, visit func(name string, e *node)) {
	for id := n.at(dir).child; id != 0; id = n.at(id).sibling {
		if e := n.at(id); !e.stale {
			visit(string(n.name(e)), e)
		}
	}
}
