package layers

import (
	"context"
	"errors"
	"io"
	"os"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
	"saltbridge/saltbridge/image/unpack"
)

// storedLayer is one reading of a layer as it is stored.
type storedLayer struct {
	stream io.Reader
	// download, if set, wants a copy of the stream.
	download *cache.Download
	// packed gets the sums of the files that were read, and that the layer should stand in for.
	packed []string
}

func (s *storedLayer) copy() io.Writer {
	if s.download == nil {
		return nil
	}
	return s.download
}

// fromCacheOrSource calls read with one copy of the layer after another, until it finds one sound.
func (v *layeredView) fromCacheOrSource(ctx context.Context, layer int, read func(*storedLayer) error) error {
	descriptor := v.content.Layers[layer]
	if cached, err := v.Cache.OpenLayer(cacheName(descriptor)); err == nil {
		if err = v.fromCache(cached, descriptor, read); !errors.Is(err, image.ErrCorrupt) {
			return err
		}
		v.Cache.Log.Warn("dropping a damaged layer from the cache", "layer", descriptor.Digest, "error", err)
		v.Cache.DropLayer(cacheName(descriptor))
	}
	for {
		err := v.fromSource(ctx, descriptor, read)
		if !errors.Is(err, image.ErrCorrupt) || v.content.Reject == nil || !v.content.Reject(descriptor, err) {
			return err
		}
	}
}

func (v *layeredView) fromCache(cached *os.File, descriptor image.Layer, read func(*storedLayer) error) error {
	defer cached.Close()
	stored := &storedLayer{stream: cached}
	if err := read(stored); err != nil {
		return err
	}
	return v.Cache.NotePacked(descriptor, stored.packed)
}

func (v *layeredView) fromSource(ctx context.Context, descriptor image.Layer, read func(*storedLayer) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if v.content.ReadLayer != nil {
		return v.content.ReadLayer(ctx, func(stream io.Reader) error { return v.readAndKeep(stream, descriptor, read) })
	}
	stream, err := v.content.OpenLayer(ctx, descriptor)
	if err != nil {
		return err
	}
	defer stream.Close()
	return v.readAndKeep(unpack.Interruptible(stream, cancel), descriptor, read)
}

// readAndKeep puts a downloaded layer into the cache, if read finds it sound.
func (v *layeredView) readAndKeep(stream io.Reader, descriptor image.Layer, read func(*storedLayer) error) error {
	if !v.content.Remote {
		return read(&storedLayer{stream: stream})
	}
	download, err := v.Lease.NewDownload()
	if err != nil {
		return err
	}
	defer download.Discard()
	stored := &storedLayer{stream: stream, download: download}
	if err := read(stored); err != nil {
		return err
	}
	if err := download.Keep(cacheName(descriptor)); err != nil {
		return err
	}
	return v.Cache.NotePacked(descriptor, stored.packed)
}
