package layers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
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
	return v.fromCacheOrSource(ctx, layer, func(stream io.Reader, blob io.Writer) error {
		index := v.newIndex(layer)
		record, err := v.Lease.NewRecord()
		if err != nil {
			return err
		}
		defer record.Close()
		err = v.pass(ctx, layer, stream, blob, func(_ uint32, h header) (bool, error) {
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
	return v.fromCacheOrSource(ctx, layer, func(stream io.Reader, blob io.Writer) error {
		return v.pass(ctx, layer, stream, blob, func(ordinal uint32, _ header) (bool, error) {
			if ordinal == last {
				return true, errEnough
			}
			return ordinals[ordinal], nil
		})
	})
}

// fromCacheOrSource calls read with the layer as stored, and with somewhere
// to copy it to if it should be kept.
func (v *layeredView) fromCacheOrSource(ctx context.Context, layer int, read func(stream io.Reader, blob io.Writer) error) error {
	descriptor := v.content.Layers[layer]
	blobPath := v.Cache.Path(cache.BlobsDir, cacheName(descriptor))
	if cached, err := os.Open(blobPath); err == nil {
		cache.Touch(blobPath)
		err = read(cached, nil)
		_ = cached.Close()
		if !errors.Is(err, image.ErrCorrupt) {
			return err
		}
		v.Cache.Log.Warn("dropping a damaged layer from the cache", "layer", descriptor.Digest, "error", err)
		_ = os.Remove(blobPath) // a good copy would replace it anyway
	}
	for {
		err := v.fromSource(ctx, descriptor, blobPath, read)
		if !errors.Is(err, image.ErrCorrupt) || v.content.Reject == nil || !v.content.Reject(descriptor, err) {
			return err
		}
	}
}

func (v *layeredView) fromSource(
	ctx context.Context, descriptor image.Layer, blobPath string, read func(stream io.Reader, blob io.Writer) error,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if v.content.ReadLayer != nil {
		return v.content.ReadLayer(ctx, func(stored io.Reader) error { return v.readAndKeep(stored, blobPath, read) })
	}
	stream, err := v.content.OpenLayer(ctx, descriptor)
	if err != nil {
		return err
	}
	defer stream.Close()
	return v.readAndKeep(unpack.Interruptible(stream, cancel), blobPath, read)
}

// readAndKeep puts a downloaded layer into the cache, if read finds it sound.
func (v *layeredView) readAndKeep(source io.Reader, blobPath string, read func(stream io.Reader, blob io.Writer) error) error {
	if !v.content.Remote {
		return read(source, nil)
	}
	blob, err := v.Lease.CreateTemp()
	if err != nil {
		return err
	}
	defer blob.Close()
	defer os.Remove(blob.Name())
	if err := read(source, blob); err != nil {
		return err
	}
	// A layer is checked on every read, and nothing staged depends on it. So the
	// call need not wait for the disk: a crash can only cost a download.
	if err := blob.Close(); err != nil {
		return err
	}
	return os.Rename(blob.Name(), blobPath)
}

// pass reads a layer once. Nothing from it is cached before its digest has
// been checked, to the end.
func (v *layeredView) pass(ctx context.Context, layer int, stored io.Reader, blob io.Writer, visit visitor) error {
	descriptor := v.content.Layers[layer]
	message := fmt.Sprintf("reading layer %.12s of %s", descriptor.Digest.Encoded(), v.Query.Reference)
	stream, err := unpack.OpenLayer(ctx, stored, descriptor, blob, v.Limits, func(done int64) {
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

	sums, err := v.readEntries(ctx, stream, batch.Add, visit)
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
