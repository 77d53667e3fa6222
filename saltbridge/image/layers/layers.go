// Package layers merges an image's layers as overlayfs does, and lists what a
// selection takes from the result.
package layers

import (
	"context"
	"errors"
	"io"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
)

// Options say how a selection is read.
type Options struct {
	Cache *cache.Cache
	// Lease holds the files that are read.
	Lease  *cache.Lease
	Limits image.Limits
	// Query names the image, and hears of progress.
	Query image.Query
	// Expected are selections that will follow. One pass over a layer serves them too.
	Expected []image.Selection
	// WithContent also reads the files whose sums are known, unless they are cached.
	WithContent bool
}

// Select lists what a tidy selection takes from the content, and puts the files
// that it reads into the cache.
func Select(ctx context.Context, content *image.Content, selection image.Selection, options Options) (*image.Listing, error) {
	r := &reading{Options: options, wants: wants{}}
	if content.Merged == nil {
		for _, expected := range options.Expected {
			r.wants.addSelection(expected)
		}
	}
	r.wants.addSelection(selection)
	return newSelector(r.viewOf(content), r, selection).run(ctx)
}

// ErrNotCached is the error of content that has only the cache to draw on.
var ErrNotCached = errors.New("a layer is not in the cache")

// Cached is the content of those layers, as far as the cache has them.
func Cached(layers ...image.Layer) *image.Content {
	return &image.Content{Layers: layers, Remote: true, OpenLayer: func(context.Context, image.Layer) (io.ReadCloser, error) {
		return nil, ErrNotCached
	}}
}

// Unpack puts a file back into the cache from the cached layer that holds it.
func Unpack(ctx context.Context, layer image.Layer, file image.Entry, options Options) error {
	v := newLayeredView(&reading{Options: options}, Cached(layer))
	return v.withLayer(ctx, 0, func() error {
		if v.Cache.HasFile(file.SHA256) {
			return nil
		}
		return v.fromCacheOrSource(ctx, 0, func(stored *storedLayer) error {
			return v.pass(ctx, 0, stored, func(_ uint32, h header) (bool, error) { return h.Kind == regular && h.Size == file.Size, nil })
		})
	})
}

// reading is what the parts of one read of an image share.
type reading struct {
	Options
	wants wants
	// guessing is set once the read has failed, and only suggestions are sought.
	// No layer is downloaded for those.
	guessing bool
}

func (r *reading) viewOf(content *image.Content) view {
	if content.Merged != nil {
		return newMergedView(r, content.Merged)
	}
	return newLayeredView(r, content)
}

func (r *reading) isArchive() bool { return r.Query.Reference.Transport == image.Published }

// knows reports whether a file with this sum need not be read.
func (r *reading) knows(sum string) (bool, error) {
	if sum == "" || !r.WithContent {
		return sum != "", nil
	}
	err := r.Lease.Pin(sum)
	return err == nil && r.Cache.HasFile(sum), err
}
