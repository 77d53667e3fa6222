package disk

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"sync"

	"saltbridge/saltbridge/install/fault"

	"golang.org/x/sys/unix"
)

// copyChunk is how much is copied before write-back is started for it, so
// that the disk works during the copy and the final sync has little to do.
const copyChunk = 4 << 20

const (
	bufferSize = 256 << 10
	smallFile  = 32 << 10
)

// Fill writes a file's whole content, and checks it against want.
func (d *Writer) Fill(ctx context.Context, file *os.File, source io.Reader, want *State, copied func(int64)) error {
	return d.do("write", file.Name(), func() error {
		if want.Size <= smallFile {
			return copySmall(file, source, want, copied)
		}
		if trusted, ok := source.(*os.File); ok {
			return copyFile(ctx, file, trusted, want.Size, copied)
		}
		hash := sha256.New()
		if err := copyChunks(ctx, file, io.TeeReader(source, hash), 0, want.Size, copied); err != nil {
			return err
		}
		return checkSum(hash.Sum(nil), want)
	})
}

func checkSum(sum []byte, want *State) error {
	if got := hex.EncodeToString(sum); got != want.SHA256 {
		return fault.Corrupt.Errorf("the content has sha256 %s, not %s", got, want.SHA256)
	}
	return nil
}

func copyFile(ctx context.Context, file, source *os.File, size int64, copied func(int64)) error {
	before, err := stampOfFile(source)
	if err != nil {
		return err
	}
	if before.Size == size && unix.IoctlFileClone(int(file.Fd()), int(source.Fd())) == nil {
		copied(size)
	} else {
		done := copyDirect(ctx, file, source, min(size, before.Size), copied)
		if _, err := source.Seek(done, io.SeekStart); err != nil {
			return err
		}
		if err := copyChunks(ctx, file, source, done, size, copied); err != nil {
			return err
		}
	}
	after, err := stampOfFile(source)
	if err == nil && !before.SameData(after) {
		return fault.Corrupt.Errorf("%s was changed while it was copied", source.Name())
	}
	return err
}

// copySmall takes one read and one write. Hashing so little is quicker than
// asking the kernel whether the source has changed.
func copySmall(file *os.File, source io.Reader, want *State, copied func(int64)) error {
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	n, err := io.ReadAtLeast(source, buffer[:want.Size+1], int(want.Size))
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return fault.Corrupt.Errorf("the content ends after %d of %d bytes", n, want.Size)
	case err != nil:
		return err
	case int64(n) > want.Size:
		return fault.Corrupt.Errorf("the content is longer than %d bytes", want.Size)
	}
	sum := sha256.Sum256(buffer[:n])
	if err := checkSum(sum[:], want); err != nil {
		return err
	}
	n, err = file.Write(buffer[:n])
	copied(int64(n))
	return err
}

// copyChunks goes on from done, where source stands. It uses copy_file_range,
// through io.CopyN, where both ends allow it.
func copyChunks(ctx context.Context, file *os.File, source io.Reader, done, size int64, copied func(int64)) error {
	if _, err := file.Seek(done, io.SeekStart); err != nil {
		return err
	}
	for done < size {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		n, err := io.CopyN(file, source, min(copyChunk, size-done))
		if errors.Is(err, io.EOF) {
			return fault.Corrupt.Errorf("the content ends after %d of %d bytes", done+n, size)
		}
		if err != nil {
			return err
		}
		// Only a hint: the sync that follows reports any failure.
		_ = unix.SyncFileRange(int(file.Fd()), done, n, unix.SYNC_FILE_RANGE_WRITE)
		done += n
		copied(n)
	}
	n, err := io.ReadFull(source, make([]byte, 1))
	if n > 0 {
		return fault.Corrupt.Errorf("the content is longer than %d bytes", size)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

func hashFile(ctx context.Context, file *os.File) (string, error) {
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	hash := sha256.New()
	for ctx.Err() == nil {
		n, err := file.Read(buffer[:])
		hash.Write(buffer[:n])
		if errors.Is(err, io.EOF) {
			return hex.EncodeToString(hash.Sum(nil)), nil
		}
		if err != nil {
			return "", PathError("read", file.Name(), err)
		}
	}
	return "", PathError("read", file.Name(), ctx.Err())
}
