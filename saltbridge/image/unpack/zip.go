package unpack

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/klauspost/compress/flate"
	"golang.org/x/text/encoding/charmap"

	"saltbridge/saltbridge/image"
)

// The systems whose zip files hold Unix modes, and a member's flag.
const (
	madeOnUnix  = 3
	madeOnMacOS = 19
	encrypted   = 1
)

// The methods beyond Deflate that zip programs offer. Their streams are the usual ones.
const (
	methodBzip2 = 12
	methodZstd  = 93
	methodXZ    = 95
)

func isZip(start []byte) bool {
	return bytes.HasPrefix(start, []byte("PK\x03\x04")) || bytes.HasPrefix(start, []byte("PK\x05\x06"))
}

// zipReader gives a zip file's members as tar entries. It inflates only those that are read.
type zipReader struct {
	ctx     context.Context
	pending []*zip.File
	current *zip.File
	content io.ReadCloser
}

func newZipReader(ctx context.Context, file *io.SectionReader) (*zipReader, error) {
	archive, err := zip.NewReader(file, file.Size())
	if err != nil {
		return nil, AsCorrupt(err)
	}
	archive.RegisterDecompressor(zip.Deflate, flate.NewReader)
	for _, method := range []uint16{methodBzip2, methodZstd, methodXZ} {
		archive.RegisterDecompressor(method, func(stored io.Reader) io.ReadCloser {
			plain, err := Decompress(stored)
			if err != nil {
				return nil // which the library reports as a method that it cannot read
			}
			return plain
		})
	}
	return &zipReader{ctx: ctx, pending: archive.File}, nil
}

func (z *zipReader) Next() (*tar.Header, error) {
	z.rewind()
	if len(z.pending) == 0 {
		return nil, io.EOF
	}
	z.current, z.pending = z.pending[0], z.pending[1:]
	member, mode := z.current, z.current.Mode()
	header := &tar.Header{Name: member.Name, Mode: int64(member.ExternalAttrs >> 16)}
	system := member.CreatorVersion >> 8
	if system != madeOnUnix && system != madeOnMacOS {
		header.Name, header.Mode = windowsName(member.Name), 0
	}
	hasMode := header.Mode&0o777 != 0
	switch {
	case mode.IsDir(), strings.HasSuffix(header.Name, "/"):
		header.Typeflag = tar.TypeDir
		if !hasMode {
			header.Mode = 0o755
		}
	case mode&fs.ModeSymlink != 0:
		target, err := z.start(image.MaxPathBytes + 1)
		header.Typeflag, header.Linkname = tar.TypeSymlink, string(target)
		return header, err
	case mode.IsRegular():
		header.Typeflag, header.Size = tar.TypeReg, int64(min(member.UncompressedSize64, math.MaxInt64))
		if !hasMode {
			start, err := z.start(MagicBytes)
			header.Mode = modeFor(start)
			return header, err
		}
	default:
		header.Typeflag = tar.TypeFifo
	}
	return header, nil
}

// windowsName reads what is not UTF-8 in the zip format's own code page.
func windowsName(name string) string {
	if !utf8.ValidString(name) {
		name, _ = charmap.CodePage437.NewDecoder().String(name) // every byte has a meaning
	}
	return strings.ReplaceAll(name, `\`, "/")
}

// start reads the first bytes of the member, and leaves it unread.
func (z *zipReader) start(length int64) ([]byte, error) {
	defer z.rewind()
	return io.ReadAll(io.LimitReader(z, length))
}

func (z *zipReader) rewind() {
	if z.content != nil {
		_ = z.content.Close() // it was only read
		z.content = nil
	}
}

func (z *zipReader) Read(p []byte) (int, error) {
	if err := z.ctx.Err(); err != nil {
		return 0, &streamError{err}
	}
	if z.content == nil {
		if err := z.open(); err != nil {
			return 0, err
		}
	}
	return z.content.Read(p)
}

func (z *zipReader) open() (err error) {
	member := z.current
	if member.Flags&encrypted != 0 {
		return &streamError{image.Errorf(image.ErrInvalid, "its entry %.200q is encrypted; pack it again without a password", member.Name)}
	}
	z.content, err = member.Open()
	if errors.Is(err, zip.ErrAlgorithm) {
		return &streamError{image.Errorf(image.ErrInvalid,
			"its entry %.200q has the zip method %d, which saltbridge does not read; pack it again with Deflate", member.Name, member.Method)}
	}
	return err
}
