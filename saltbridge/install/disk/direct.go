package disk

import (
	"context"
	"io"
	"os"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// directWrites is how many chunks of one file the disk is given at once.
const directWrites = 4

// copyDirect writes whole chunks from the source's pages straight to the disk.
// They must be synced anyway, and a second copy in the page cache takes as long
// again. It says how far it came: the ordinary way then does the rest, or names
// the failure.
func copyDirect(ctx context.Context, file, source *os.File, size int64, copied func(int64)) (done int64) {
	size -= size % copyChunk
	if size == 0 {
		return 0
	}
	flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0)
	if err == nil {
		_, err = unix.FcntlInt(file.Fd(), unix.F_SETFL, flags|unix.O_DIRECT)
	}
	if err != nil {
		return 0
	}
	defer func() { _, _ = unix.FcntlInt(file.Fd(), unix.F_SETFL, flags) }()
	// Writes that lengthen a file must take turns. A failure shows again in a write.
	_ = unix.Fallocate(int(file.Fd()), 0, 0, size)

	var written atomic.Int64
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(directWrites)
	for offset := int64(0); offset < size && ctx.Err() == nil; offset += copyChunk {
		writes.Go(func() error {
			err := writeChunk(file, source, offset)
			if err == nil {
				written.Add(copyChunk)
				copied(copyChunk)
			}
			return err
		})
	}
	if writes.Wait() != nil || written.Load() < size {
		// What was written may have gaps.
		copied(-written.Load())
		return 0
	}
	return size
}

func writeChunk(file, source *os.File, offset int64) error {
	// Only the kernel reads the pages, so a source that shrinks is an error and no signal.
	pages, err := unix.Mmap(int(source.Fd()), offset, copyChunk, unix.PROT_READ, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return err
	}
	defer unix.Munmap(pages) //nolint:errcheck // It fails only for a range that is not mapped.
	n, err := unix.Pwrite(int(file.Fd()), pages, offset)
	if err == nil && n < copyChunk {
		return io.ErrShortWrite
	}
	return err
}
