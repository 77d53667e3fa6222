package layers

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/unpack"
)

// mergedView reads a runtime's filesystem. Each question may be a round trip,
// so it walks what is selected once, and answers from memory after that.
type mergedView struct {
	*reading
	source image.Filesystem
	index  *index
	// walked holds the roots of what the index knows.
	walked map[string]bool
	peeked map[string]inode
	// files says, by ordinal, where a file is and, once read, its sum.
	files map[uint32]*mergedFile
}

type mergedFile struct{ path, sum string }

func newMergedView(reading *reading, source image.Filesystem) *mergedView {
	index := newIndex(reading.Limits)
	index.literal = true
	return &mergedView{
		reading: reading, source: source, index: index,
		walked: map[string]bool{}, peeked: map[string]inode{}, files: map[uint32]*mergedFile{},
	}
}

func (v *mergedView) isWalked(p string) bool {
	for ; !v.walked[p]; p = parentOf(p) {
		if p == "/" {
			return false
		}
	}
	return true
}

func (v *mergedView) peek(ctx context.Context, p string) (inode, error) {
	if v.isWalked(p) {
		return v.stat(ctx, p)
	}
	found, ok := v.peeked[p]
	if ok {
		return found, nil
	}
	h, err := v.source.Lstat(ctx, p)
	if err == nil {
		found.header = headerOf(h)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return inode{}, err
	}
	v.peeked[p] = found
	return found, nil
}

func (v *mergedView) stat(ctx context.Context, p string) (inode, error) {
	if !v.isWalked(p) {
		if err := v.walk(ctx, p, v.wants.hasFile); err != nil {
			return inode{}, err
		}
		v.walked[p] = true
	}
	id, _ := v.index.locate(p)
	if id == 0 {
		return inode{}, nil
	}
	found := v.index.get(id)
	if found.Kind == hardLink {
		return inode{}, image.Errorf(image.ErrCorrupt, "the runtime gave %q as a hard link to %q, but not that file", p, found.Link)
	}
	return found, nil
}

func (v *mergedView) walk(ctx context.Context, root string, wanted func(string) bool) error {
	batch := v.Lease.NewBatch()
	defer batch.Discard()
	message := "reading " + root + " of " + v.Query.Reference.String()
	var done int64
	err := v.source.Walk(ctx, root, func(next *tar.Header, content io.Reader) (err error) {
		h, ordinal := headerOf(next), v.index.entries
		if err := v.index.add(h); err != nil || h.Kind != regular {
			return err
		}
		file := &mergedFile{path: path.Clean("/" + h.Name)}
		v.files[ordinal] = file
		if !wanted(file.path) {
			return ctx.Err()
		}
		file.sum, err = batch.Add(unpack.Meter(ctx, content, func(read int64, _ bool) error {
			v.Query.Progress(image.Progress{Message: message, Done: done + read})
			return nil
		}), h.Size)
		done += h.Size
		return err
	})
	if err != nil {
		return err
	}
	return batch.Commit(ctx)
}

func (v *mergedView) whole(context.Context) (string, error) { return "/", nil }

func (v *mergedView) list(_ context.Context, dir string) ([]string, error) {
	var names []string
	if id, _ := v.index.locate(dir); id != 0 {
		v.index.children(id, func(name string, _ *node) { names = append(names, name) })
	}
	slices.Sort(names)
	return names, nil
}

func (v *mergedView) sums(ctx context.Context, places []place) ([]string, error) {
	sums := make([]string, len(places))
	for i, place := range places {
		file := v.files[place.ordinal]
		if file.sum == "" {
			// It was filtered out, and a selected link leads to it.
			again := v.index.entries
			if err := v.walk(ctx, file.path, func(string) bool { return true }); err != nil {
				return nil, err
			}
			if v.files[again] == nil {
				return nil, image.Errorf(image.ErrCorrupt, "the runtime no longer has %q", file.path)
			}
			file.sum = v.files[again].sum
		}
		sums[i] = file.sum
	}
	return sums, nil
}
