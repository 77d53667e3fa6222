package store

import (
	"context"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/layers"
)

// List gives the first entries below the selection's source as they are, links
// included, and counts them all. It puts no file into the cache.
func (i *Image) List(ctx context.Context, selection image.Selection, limit int) (contents *layers.Contents, err error) {
	if selection, err = selection.Tidy(); err != nil {
		return nil, err
	}
	tree := &Tree{image: i, selection: selection, lease: i.store.cache.NewLease()}
	defer tree.Close()
	err = tree.withContent(ctx, func(content *image.Content, options layers.Options) (err error) {
		contents, err = layers.List(ctx, content, selection, options, limit)
		return err
	})
	if err != nil {
		return nil, tree.failure(err)
	}
	return contents, nil
}
