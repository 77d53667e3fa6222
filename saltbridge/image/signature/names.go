package signature

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
	"saltbridge/saltbridge/image/layout"
	"saltbridge/saltbridge/statedir"
)

// recordedNames spares each call the reading of a whole archive.
type recordedNames struct {
	Format int      `json:"format"`
	Stamp  string   `json:"stamp"`
	Names  []string `json:"names"`
}

// NamesInFile returns the names that the query's file records for one of its
// images. A digest can be read from the cache with its file gone, and then has the
// names that it last had.
func (s *Store) NamesInFile(ctx context.Context, query image.Query, root digest.Digest) ([]image.Reference, error) {
	query.Reference, query.TempDir = query.Reference.Pinned(root), s.TempDir
	path := filepath.Join(s.Dir, "names", cache.Key(query.Reference.String())+".json")
	statedir.NoteUse(path)
	var known recordedNames
	unknown := durable.ReadJSON(path, recordFormat, &known)
	if errors.Is(unknown, durable.ErrNewerFormat) {
		return nil, unknown
	}
	stamp, err := layout.Stamp(query.Reference)
	if err == nil && (unknown != nil || known.Stamp != stamp) {
		var file *layout.Portable
		if file, err = layout.OpenPortable(ctx, query); err == nil {
			statedir.DropUnused(filepath.Dir(path), keptRecords)
			known = recordedNames{Format: recordFormat, Stamp: stamp, Names: file.Names}
			err = errors.Join(file.Close(), durable.WriteJSON(path, known))
		}
	}
	if unknown == nil && errors.Is(err, image.ErrNotFound) {
		err = nil
	}
	return layout.References(known.Names), err
}
