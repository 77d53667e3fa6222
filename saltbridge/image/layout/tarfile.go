package layout

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"path"
	"sync"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
	"saltbridge/saltbridge/image/unpack"
)

// maxHeldBytes bounds the JSON documents of one archive that are kept in memory.
const maxHeldBytes = 2 * image.MaxManifestBytes

// tarFile reads the members of a tar file in any order. A compressed one can be
// read only from its start, so when a second layer is wanted, it is unpacked
// once into a file without a name. It is safe for concurrent use.
type tarFile struct {
	query      image.Query
	file       *os.File
	compressed bool
	members    map[string]*member

	mutex sync.Mutex
	// opened counts the members that were wanted from a compressed file.
	opened int
	// spool holds the first spooled bytes of the decompressed file.
	spool   *os.File
	spooled int64
}

type member struct {
	// offset is that of the content, in the decompressed file.
	offset, size int64
	// link, if set, names the member that this one stands for.
	link string
	// compressed is true for content that is itself compressed.
	compressed bool
	// held is the content of what looks like JSON.
	held []byte
}

// openTarFile lists the archive that the query names.
func openTarFile(ctx context.Context, query image.Query) (*tarFile, error) {
	file, err := openRegular(query.Reference.Path)
	if err != nil {
		return nil, err
	}
	_, notTar := tar.NewReader(io.NewSectionReader(file, 0, 1<<20)).Next()
	t := &tarFile{query: query, file: file, compressed: notTar != nil, members: map[string]*member{}}
	if err := t.list(ctx); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func (t *tarFile) Close() error {
	if t.spool != nil {
		_ = t.spool.Close() // its content is not needed
	}
	return t.file.Close()
}

// inflate reads the decompressed file from its start.
func (t *tarFile) inflate(ctx context.Context) (*unpack.Metered, io.Closer, error) {
	plain, err := unpack.Decompress(io.NewSectionReader(t.file, 0, math.MaxInt64))
	if err != nil {
		return nil, nil, unpack.AsCorrupt(err)
	}
	message := "decompressing " + t.query.Reference.Name()
	return unpack.Meter(ctx, unpack.CorruptOnError(plain), func(done int64, _ bool) error {
		t.query.Progress(image.Progress{Message: message, Done: done})
		return nil
	}), plain, nil
}

func (t *tarFile) list(ctx context.Context) error {
	if !t.compressed {
		// Given something that seeks, the tar reader skips each member's content.
		stream := io.NewSectionReader(t.file, 0, math.MaxInt64)
		return t.listFrom(ctx, stream, func() (int64, error) { return stream.Seek(0, io.SeekCurrent) })
	}
	stream, closer, err := t.inflate(ctx)
	if err != nil {
		return err
	}
	defer closer.Close()
	return t.listFrom(ctx, stream, func() (int64, error) { return stream.Done(), nil })
}

func (t *tarFile) listFrom(ctx context.Context, stream io.Reader, position func() (int64, error)) error {
	archive := tar.NewReader(stream)
	content := bufio.NewReader(nil)
	room, nameBytes := int64(maxHeldBytes), 0
	for ctx.Err() == nil {
		h, err := archive.Next()
		if unpack.IsEnd(err) {
			return nil
		}
		if err != nil {
			return unpack.AsCorrupt(err)
		}
		name, found := path.Clean("/"+h.Name), &member{size: h.Size}
		if found.offset, err = position(); err != nil {
			return err
		}
		content.Reset(archive)
		magic, _ := content.Peek(unpack.MagicBytes) // the next header meets the same error
		switch {
		case h.Typeflag == tar.TypeSymlink && !path.IsAbs(h.Linkname):
			found.link = path.Join(path.Dir(name), h.Linkname)
		case h.Typeflag != tar.TypeReg:
			found.link = path.Clean("/" + h.Linkname)
		case unpack.IsCompressed(magic):
			found.compressed = true
		case h.Size <= room && bytes.IndexAny(magic, "{[") == 0:
			if found.held, err = io.ReadAll(content); err != nil {
				return unpack.AsCorrupt(err)
			}
			room -= h.Size
		}
		if t.members[name] == nil {
			t.members[name] = found
			nameBytes += len(name) + len(found.link)
		}
		if err := image.DefaultLimits.CheckIndex(len(t.members), nameBytes); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (t *tarFile) has(name string) bool { return t.members[path.Clean("/"+name)] != nil }

// find follows links, by which archives store a repeated layer once.
func (t *tarFile) find(name string) (*member, error) {
	name = path.Clean("/" + name)
	for range image.MaxLinks {
		found := t.members[name]
		if found == nil {
			return nil, image.Errorf(image.ErrCorrupt, "it is not a whole archive of images: it has no %s", name[1:])
		}
		if found.link == "" {
			return found, nil
		}
		name = found.link
	}
	return nil, image.ErrLinkDepth
}

// open gives a member as it is stored.
func (t *tarFile) open(ctx context.Context, name string) (io.ReadCloser, error) {
	found, err := t.find(name)
	switch {
	case err != nil:
		return nil, err
	case found.held != nil:
		return io.NopCloser(bytes.NewReader(found.held)), nil
	case !t.compressed:
		return io.NopCloser(io.NewSectionReader(t.file, found.offset, found.size)), nil
	}
	spooled, err := t.spoolIfWorthIt(ctx)
	if err != nil {
		return nil, err
	}
	if found.offset+found.size <= spooled {
		return io.NopCloser(io.NewSectionReader(t.spool, found.offset, found.size)), nil
	}
	stream, closer, err := t.inflate(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := io.CopyN(io.Discard, stream, found.offset); err != nil {
		return nil, errors.Join(unpack.AsCorrupt(err), closer.Close())
	}
	return &closing{io.LimitReader(stream, found.size), []io.Closer{closer}}, nil
}

// spoolIfWorthIt returns how much the spool holds. It takes at most half of the
// disk's free space; a member past that is reached by decompressing again.
func (t *tarFile) spoolIfWorthIt(ctx context.Context) (spooled int64, err error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.opened++; t.opened != 2 {
		return t.spooled, nil
	}
	if t.spool, err = cache.UnnamedFile(t.query.TempDir); err != nil {
		return 0, err
	}
	stream, closer, err := t.inflate(ctx)
	if err != nil {
		return 0, err
	}
	defer closer.Close()
	// The wrapper hides ReadFrom, which would copy in small pieces.
	t.spooled, err = io.CopyBuffer(struct{ io.Writer }{t.spool}, io.LimitReader(stream, cache.FreeBytes(t.spool)/2),
		make([]byte, 256<<10))
	return t.spooled, err
}

// openPlain gives a member decompressed.
func (t *tarFile) openPlain(ctx context.Context, name string) (io.ReadCloser, error) {
	stored, err := t.open(ctx, name)
	if err != nil {
		return nil, err
	}
	plain, err := unpack.Decompress(stored)
	if err != nil {
		return nil, errors.Join(unpack.AsCorrupt(err), stored.Close())
	}
	return &closing{plain, []io.Closer{plain, stored}}, nil
}

// plainSize is the length of what openPlain gives.
func (t *tarFile) plainSize(ctx context.Context, name string) (int64, error) {
	found, err := t.find(name)
	if err != nil {
		return 0, err
	}
	if !found.compressed {
		return found.size, nil
	}
	stream, err := t.openPlain(ctx, name)
	if err != nil {
		return 0, err
	}
	defer stream.Close()
	return io.Copy(io.Discard, unpack.Meter(ctx, unpack.CorruptOnError(stream), func(done int64, _ bool) error {
		return image.DefaultLimits.CheckBytes(done)
	}))
}

// closing is a reader with the things that it reads from.
type closing struct {
	io.Reader
	closers []io.Closer
}

func (c *closing) Close() error {
	for _, closer := range c.closers {
		_ = closer.Close() // they were only read
	}
	return nil
}
