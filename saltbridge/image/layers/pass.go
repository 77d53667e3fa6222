package layers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
	"saltbridge/saltbridge/image/unpack"
)

// A visitor hears of each entry of a layer in turn, and says whether to keep
// its content. It returns errEnough once it needs no more entries.
type visitor func(ordinal uint32, h header) (keep bool, err error)

var errEnough = errors.New("no more entries are needed")

// listLayer makes a layer's index, and keeps the files that look wanted.
func (v *layeredView) listLayer(ctx context.Context, layer int) error {
	return v.fromCacheOrSource(ctx, layer, func(stored *storedLayer) error {
		index := v.newIndex(layer)
		record, err := v.Lease.NewRecord()
		if err != nil {
			return err
		}
		defer record.Close()
		err = v.pass(ctx, layer, stored, func(_ uint32, h header) (bool, error) {
			if err := index.add(h); err != nil {
				return false, err
			}
			name := path.Clean("/" + h.Name)
			if h.Kind == symlink {
				v.wants.followLink(name, h.Link)
			}
			return h.Kind == regular && v.wants.hasFile(name) && !v.hiddenAbove(layer, name), record.Encode(&h)
		})
		if err != nil {
			return err
		}
		v.indexes[layer] = index
		return record.Publish(v.indexPath(layer))
	})
}

func (v *layeredView) hiddenAbove(layer int, p string) bool {
	for _, index := range v.indexes[layer+1:] {
		if index == nil {
			continue
		}
		if id, hides := index.locate(p); id != 0 || hides {
			return true
		}
	}
	return false
}

// readFiles reads those of a listed layer's files that are not known yet.
func (v *layeredView) readFiles(ctx context.Context, layer int, ordinals map[uint32]bool) error {
	var last uint32
	for ordinal := range ordinals {
		known, err := v.knows(v.known[layer][ordinal])
		if err != nil {
			return err
		}
		if known {
			delete(ordinals, ordinal)
		} else {
			last = max(last, ordinal)
		}
	}
	if len(ordinals) == 0 {
		return nil
	}
	return v.fromCacheOrSource(ctx, layer, func(stored *storedLayer) error {
		return v.pass(ctx, layer, stored, func(ordinal uint32, _ header) (bool, error) {
			if ordinal == last {
				return true, errEnough
			}
			return ordinals[ordinal], nil
		})
	})
}

// pass reads a layer once. Nothing from it is cached before its digest has
// been checked, to the end.
func (v *layeredView) pass(ctx context.Context, layer int, stored *storedLayer, visit visitor) error {
	descriptor := v.content.Layers[layer]
	message := fmt.Sprintf("reading layer %.12s of %s", descriptor.Digest.Encoded(), v.Query.Reference)
	stream, err := unpack.OpenLayer(ctx, stored.stream, descriptor, stored.copy(), v.Limits, func(done int64) {
		// An archive's source knows its size, and reports for itself.
		if !v.isArchive() {
			v.Query.Progress(image.Progress{Message: message, Done: done, Total: descriptor.Size})
		}
	})
	if err != nil {
		return err
	}
	defer stream.Close()
	batch := v.Lease.NewBatch()
	defer batch.Discard()

	store := func(content io.Reader, size int64) (string, error) {
		worthPacking := cache.IsWorthPacking(descriptor, size)
		if worthPacking && stored.download != nil {
			stored.download.ExpectSync()
		}
		sum, err := batch.Add(content, size)
		if worthPacking {
			stored.packed = append(stored.packed, sum)
		}
		return sum, err
	}
	sums, err := v.readEntries(ctx, stream, store, visit)
	if err != nil {
		return stream.Blame(err)
	}
	v.Lease.NoteGrowth()
	if len(sums) == 0 {
		return nil
	}
	if err := batch.Commit(ctx); err != nil {
		return err
	}
	maps.Copy(v.known[layer], sums)
	return v.Lease.WriteRecord(v.sumsPath(layer), v.known[layer])
}

// readEntries returns the sums, by ordinal, of the files that it was told to keep.
func (v *layeredView) readEntries(
	ctx context.Context, stream *unpack.Stream, store func(content io.Reader, size int64) (string, error), visit visitor,
) (map[uint32]string, error) {
	entries, err := stream.Entries(ctx, v.Cache.Dir)
	if err != nil {
		return nil, err
	}
	sums := map[uint32]string{}
	for ordinal, enough := uint32(0), false; !enough; ordinal++ {
		next, err := entries.Next()
		if unpack.IsEnd(err) {
			break
		}
		if err != nil {
			return nil, unpack.AsCorrupt(err)
		}
		h := headerOf(next)
		h.Plain = entries.Plain
		keep, err := visit(ordinal, h)
		if enough = errors.Is(err, errEnough); err != nil && !enough {
			return nil, err
		}
		if keep {
			if sums[ordinal], err = store(unpack.CorruptOnError(entries), next.Size); err != nil {
				return nil, err
			}
		}
	}
	return sums, stream.Verify()
}
