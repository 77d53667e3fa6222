package layers

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
)

// layeredView stacks layers as overlayfs does. It starts at the top, and reads
// a layer only when those above leave a question open.
type layeredView struct {
	*reading
	content *image.Content
	indexes []*index
	// known holds the sums, by ordinal, of each layer's files that were read.
	known              []map[uint32]string
	entries, textBytes int
}

func newLayeredView(reading *reading, content *image.Content) *layeredView {
	count := len(content.Layers)
	return &layeredView{reading: reading, content: content, indexes: make([]*index, count), known: make([]map[uint32]string, count)}
}

func (v *layeredView) peek(ctx context.Context, p string) (inode, error) { return v.stat(ctx, p) }

func (v *layeredView) stat(ctx context.Context, p string) (inode, error) {
	return v.statBelow(ctx, len(v.indexes), p)
}

// statBelow sees only the lowest height layers.
func (v *layeredView) statBelow(ctx context.Context, height int, p string) (inode, error) {
	if p == "/" {
		return inode{header: impliedDirectory}, nil
	}
	if v.isWhiteout(path.Base(p)) {
		return inode{}, nil
	}
	for layer := height - 1; layer >= 0; layer-- {
		if !v.mayHold(layer, p) {
			continue
		}
		index, err := v.index(ctx, layer)
		if err != nil {
			return inode{}, err
		}
		id, hides := index.locate(p)
		if id != 0 {
			found := index.get(id)
			found.place.layer = layer
			if found.Kind == hardLink {
				return v.linkedBelow(ctx, layer, p, found)
			}
			return found, nil
		}
		if hides {
			break
		}
	}
	return inode{}, nil
}

func (v *layeredView) isWhiteout(name string) bool {
	return strings.HasPrefix(name, whiteoutPrefix) && !slices.ContainsFunc(v.content.Layers, image.Layer.IsPacked)
}

// mayHold spares the download of an artifact's other files.
func (v *layeredView) mayHold(layer int, p string) bool {
	packing := v.content.Layers[layer].Packing
	return packing.Form != image.AsIs || within(path.Clean("/"+packing.Name), p)
}

// whole is the source that stands for all of an archive.
func (v *layeredView) whole(ctx context.Context) (string, error) {
	index, err := v.index(ctx, 0)
	if err != nil {
		return "", err
	}
	return cmp.Or(index.plainFile, "/"), nil
}

func (v *layeredView) newIndex(layer int) *index {
	index := newIndex(v.Limits)
	index.literal = v.content.Layers[layer].IsPacked()
	return index
}

// linkedBelow resolves a hard link to a file of a lower layer.
func (v *layeredView) linkedBelow(ctx context.Context, layer int, p string, link inode) (inode, error) {
	if link.Link == "/" && v.content.Layers[layer].Packing.Strip > 0 {
		return inode{}, image.Errorf(image.ErrInvalid,
			"%q is a hard link to a file that strip_components drops; name its folder as source instead", p)
	}
	stat := func(p string) (inode, error) { return v.statBelow(ctx, layer, p) }
	dir, err := follow(parentOf(link.Link), stat)
	var target inode
	if err == nil && dir.kind == directory {
		target, err = stat(path.Join(dir.path, path.Base(link.Link)))
	}
	if err == nil && (target.Kind == none || target.Kind == directory) {
		err = image.Errorf(image.ErrCorrupt, "%q is a hard link to %q, which is not a file", p, link.Link)
	}
	target.Mode, target.UID, target.GID, target.Capabilities = link.Mode, link.UID, link.GID, link.Capabilities
	return target, err
}

func (v *layeredView) list(ctx context.Context, dir string) ([]string, error) {
	present := map[string]bool{}
	for layer := len(v.indexes) - 1; layer >= 0; layer-- {
		if !v.mayHold(layer, dir) {
			continue
		}
		index, err := v.index(ctx, layer)
		if err != nil {
			return nil, err
		}
		id, hides := index.locate(dir)
		if id != 0 {
			index.children(id, func(name string, e *node) {
				if _, decided := present[name]; !decided {
					present[name] = e.kind != none && !v.isWhiteout(name)
				}
			})
		}
		if hides {
			break
		}
	}
	maps.DeleteFunc(present, func(_ string, there bool) bool { return !there })
	return slices.Sorted(maps.Keys(present)), nil
}

// index comes from the cache, or else from a pass over the layer.
func (v *layeredView) index(ctx context.Context, layer int) (*index, error) {
	if v.indexes[layer] != nil {
		return v.indexes[layer], nil
	}
	indexPath := v.indexPath(layer)
	load := func() bool {
		index := v.newIndex(layer)
		if cache.ReadRecords(indexPath, func(h *header) error { return index.add(*h) }) {
			cache.Touch(indexPath)
			v.indexes[layer] = index
		}
		return v.indexes[layer] != nil
	}
	switch {
	case load():
	case v.guessing:
		return v.guessIndex(layer)
	default:
		if err := v.withLayer(ctx, layer, func() error {
			if load() {
				return nil
			}
			return v.listLayer(ctx, layer)
		}); err != nil {
			return nil, err
		}
	}
	index := v.indexes[layer]
	v.entries, v.textBytes = v.entries+index.count, v.textBytes+len(index.text)
	return index, v.Limits.CheckIndex(v.entries, v.textBytes)
}

// guessIndex has what is known of a layer that was never read: the name of an artifact's file.
func (v *layeredView) guessIndex(layer int) (*index, error) {
	index := v.newIndex(layer)
	v.indexes[layer] = index
	if packing := v.content.Layers[layer].Packing; packing.Form == image.AsIs {
		return index, index.add(header{Name: packing.Name, Kind: regular})
	}
	return index, nil
}

// withLayer makes calls that need the same layer take turns, so that the later
// ones find it in the cache.
func (v *layeredView) withLayer(ctx context.Context, layer int, action func() error) error {
	descriptor := v.content.Layers[layer]
	err := v.Cache.Exclusively(ctx, cacheName(descriptor), func() error {
		v.loadSums(layer)
		return action()
	})
	if err != nil && !v.isArchive() {
		return fmt.Errorf("layer %s: %w", descriptor.Digest, err)
	}
	return err
}

func (v *layeredView) indexPath(layer int) string {
	descriptor := v.content.Layers[layer]
	name := cacheName(descriptor)
	if packing := descriptor.Packing; descriptor.IsPacked() {
		name += fmt.Sprintf("-%.32s", cache.Key(packing.Form, packing.Name, strconv.Itoa(packing.Strip)))
	}
	return v.Cache.Path(cache.IndexesDir, name)
}

func (v *layeredView) sumsPath(layer int) string { return v.indexPath(layer) + ".sums" }

func (v *layeredView) loadSums(layer int) {
	if v.known[layer] == nil {
		v.known[layer] = map[uint32]string{}
	}
	if stored := cache.ReadRecord[map[uint32]string](v.sumsPath(layer)); stored != nil {
		maps.Copy(v.known[layer], *stored)
	}
}

func (v *layeredView) sums(ctx context.Context, files []place) ([]string, error) {
	needed := make([]map[uint32]bool, len(v.indexes))
	for _, file := range files {
		if needed[file.layer] == nil {
			needed[file.layer] = map[uint32]bool{}
		}
		needed[file.layer][file.ordinal] = true
	}
	for layer, ordinals := range needed {
		if ordinals == nil {
			continue
		}
		if err := v.withLayer(ctx, layer, func() error { return v.readFiles(ctx, layer, ordinals) }); err != nil {
			return nil, err
		}
	}
	sums := make([]string, len(files))
	for i, file := range files {
		sums[i] = v.known[file.layer][file.ordinal]
	}
	return sums, nil
}

func cacheName(l image.Layer) string {
	name := string(l.Digest.Algorithm()) + "-" + l.Digest.Encoded()
	if l.DiffID {
		return name + "-diff"
	}
	if l.Packing.Place != "" {
		return fmt.Sprintf("%s-%.32s", name, l.Packing.Place)
	}
	return name
}
