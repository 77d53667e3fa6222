package stacktest

import (
	"archive/tar"
	"fmt"
	"math/rand/v2"
	"path"
	"strings"
)

// NetRaw is the attribute that "setcap cap_net_raw+ep" writes.
const NetRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

// Generator makes stacks from so few names that entries often collide.
type Generator struct {
	*rand.Rand
	// Root is the directory that all entries lie in.
	Root string
	// Portable leaves out what Docker refuses to unpack or reads against the
	// specification: a hard link to a lower layer, and a name that a layer has
	// twice, as an entry or as a whiteout.
	Portable bool
	// ListsParents leaves no directory implied. containerd looks for an implied
	// one in the lower layers, and gives up if it meets a file there.
	ListsParents bool
}

// NewGenerator gives the same stacks for the same seed.
func NewGenerator(seed uint64) *Generator {
	return &Generator{Rand: rand.New(rand.NewPCG(seed, 0)), Root: "/"}
}

func pick[T any](g *Generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// Path is an absolute path that a stack may well hold.
func (g *Generator) Path() string {
	p := g.Root
	for range pick(g, 1, 1, 2, 2, 2, 3, 3) {
		p = path.Join(p, pick(g, "a", "b", "c"))
	}
	return p
}

// Stack makes that many layers.
func (g *Generator) Stack(height int) []Layer {
	var stack []Layer
	for range height {
		below, unpacked := Apply(stack), newDir()
		var layer Layer
		for range g.IntN(14) {
			if entry := g.entry(); g.fits(&entry, unpacked, below) {
				for _, entry := range append(g.missingParents(entry.Name, unpacked), entry) {
					unpacked.unpack(entry, below)
					layer = append(layer, entry)
				}
			}
		}
		stack = append(stack, layer)
	}
	return stack
}

func (g *Generator) missingParents(name string, unpacked *Node) []Entry {
	parent := path.Dir(path.Clean("/" + name))
	if !g.ListsParents || len(parent) < len(g.Root) || unpacked.Lstat(parent) != nil {
		return nil
	}
	return append(g.missingParents(parent, unpacked), Entry{Name: parent[1:], Type: tar.TypeDir, Mode: 0o755})
}

func (g *Generator) entry() Entry {
	entry := Entry{Name: g.Path(), Mode: pick[int64](g, 0o755, 0o644, 0o4751, 0o700), UID: pick(g, 0, 0, 1000), GID: pick(g, 0, 50)}
	dir, name := path.Split(entry.Name)
	switch kind := g.IntN(24); {
	case kind < 7:
		entry.Type, entry.Content = tar.TypeReg, strings.Repeat(fmt.Sprint(g.Uint32()), pick(g, 0, 1, 1, 1, 70))
		entry.Capabilities = pick(g, "", "", "", NetRaw)
	case kind < 11:
		entry.Type = tar.TypeDir
	case kind < 17:
		near := pick(g, "a", "b", "c")
		entry.Type, entry.Link = tar.TypeSymlink, pick(g, g.Path(), g.Path(), near, "./"+near, "../"+near, near+"/b", near+"/../a",
			near+"/", ".")
	case kind < 20:
		entry.Type = tar.TypeLink
	case kind < 22:
		entry.Type, entry.Name = tar.TypeReg, dir+".wh."+name
	case kind < 23:
		entry.Type, entry.Name = tar.TypeReg, dir+".wh..wh..opq"
	default:
		entry.Type = tar.TypeFifo
	}
	entry.Name = pick(g, "", "", "./", "/") + entry.Name[1:]
	if entry.Type == tar.TypeDir {
		entry.Name += pick(g, "", "/")
	}
	return entry
}

// fits reports whether a runtime could unpack the entry next, and gives a hard
// link its target.
func (g *Generator) fits(entry *Entry, unpacked, below *Node) bool {
	dir, name := path.Split(path.Clean("/" + entry.Name))
	for above := path.Clean(dir); above != "/" && len(above) >= len(g.Root); above = path.Dir(above) {
		if unpacked.Lstat(above) == nil {
			if parent, _ := unpacked.Resolve(path.Dir(above)); g.Portable && parent != nil &&
				parent.Children[".wh."+path.Base(above)] != nil {
				return false
			}
		} else if found, at := unpacked.Resolve(above); found == nil || found.Type != tar.TypeDir ||
			!strings.HasPrefix(at+"/", strings.TrimSuffix(g.Root, "/")+"/") {
			return false
		}
	}
	if g.Portable {
		plain := strings.TrimPrefix(name, ".wh.")
		if unpacked.Lstat(dir+".wh."+plain) != nil || unpacked.Lstat(dir+plain) != nil {
			return false
		}
	}
	if entry.Type != tar.TypeLink {
		return true
	}
	from := unpacked
	if !g.Portable && g.IntN(3) == 0 {
		from = below
	}
	_, realDir := unpacked.Resolve(dir)
	var targets []string
	from.Walk("/", func(p string, node *Node) {
		here := unpacked.Lstat(p)
		replaced := strings.HasPrefix(p+"/", path.Join(realDir, name)+"/")
		if node.Type == tar.TypeReg && !strings.Contains(p, ".wh.") && !replaced &&
			(from == unpacked || here == nil && !strings.HasPrefix(dir, p+"/")) {
			targets = append(targets, p[1:])
		}
	})
	if len(targets) > 0 {
		entry.Link = pick(g, targets...)
	}
	return len(targets) > 0
}
