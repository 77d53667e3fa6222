package unpack

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
)

const tarBlock = 512

// entryReader is what a tar.Reader does.
type entryReader interface {
	Next() (*tar.Header, error)
	io.Reader
}

// Entries reads a layer, an archive or a plain file in the manner of a tar.Reader.
type Entries struct {
	entryReader
	// Plain is true when the only entry is the blob itself.
	Plain bool

	packing image.Packing
	count   int
}

// Entries tells the stream's format from its content. A zip file or a plain
// file is first copied to tempDir, and verified.
func (s *Stream) Entries(ctx context.Context, tempDir string) (*Entries, error) {
	packing := s.layer.Packing
	if !s.layer.IsPacked() {
		return &Entries{entryReader: tar.NewReader(s)}, nil
	}
	content := bufio.NewReaderSize(s, tarBlock)
	peeked, err := content.Peek(tarBlock)
	if err != nil && !IsEnd(err) {
		return nil, err
	}
	start, unpacks := bytes.Clone(peeked), packing.Form == image.ByContent
	// Nothing else tells that a local file, which needs no hash, is the whole archive.
	unvouched := unpacks && packing.Place == ""
	switch holdsTar := unpacks && isTar(start); {
	case holdsTar && unvouched && !s.compressed:
		return &Entries{entryReader: tar.NewReader(endless{content}), packing: packing}, nil
	case holdsTar:
		return &Entries{entryReader: tar.NewReader(content), packing: packing}, nil
	}
	file, err := s.spoolAll(content, tempDir)
	if err != nil {
		return nil, err
	}
	switch format := unreadFormat(start); {
	case unpacks && isZip(start):
		members, err := newZipReader(ctx, file)
		return &Entries{entryReader: members, packing: packing}, err
	case unpacks && format != "":
		return nil, image.Errorf(image.ErrInvalid, "it is packed with %s, which saltbridge does not read; "+
			"use a tar or zip file, or give unpack: false to install it as it is", format)
	case unpacks && isEmptyTar(file):
		return &Entries{entryReader: &oneFile{}, packing: packing}, nil
	case unvouched && isNamedAsArchive(packing.Name) && !isProgram(start):
		return nil, image.Errorf(image.ErrCorrupt, "its %d bytes are no tar or zip file, despite its name; "+
			"download it again, or give unpack: false to install it as it is", file.Size())
	case packing.Strip > 0:
		return nil, image.Errorf(image.ErrInvalid, "it is one plain file, so leave out strip_components")
	}
	header := &tar.Header{Typeflag: tar.TypeReg, Name: packing.Name, Size: file.Size(), Mode: modeFor(start)}
	if unpacks && s.compressed {
		header.Name = withoutCompression(header.Name)
	}
	return &Entries{entryReader: &oneFile{Reader: file, header: header}, Plain: true, packing: packing}, nil
}

// endless fails at its end. A whole tar file closes with two empty blocks, after
// which nothing is read, but tar.Reader also accepts one that stops between entries.
type endless struct{ io.Reader }

func (e endless) Read(p []byte) (int, error) {
	n, err := e.Reader.Read(p)
	if IsEnd(err) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func isNamedAsArchive(name string) bool {
	extension := path.Ext(withoutCompression(strings.ToLower(name)))
	return slices.Contains([]string{".tar", ".tgz", ".txz", ".tbz2", ".zip"}, extension)
}

// spoolAll leaves half of the disk's free space, which a copy in the cache needs.
func (s *Stream) spoolAll(content io.Reader, tempDir string) (_ *io.SectionReader, err error) {
	if s.spool, err = cache.UnnamedFile(tempDir); err != nil {
		return nil, err
	}
	room := cache.FreeBytes(s.spool) / 2
	size, err := copyTo(s.spool, io.LimitReader(content, room))
	if err != nil {
		return nil, err
	}
	if size == room {
		return nil, fmt.Errorf("it takes more than half of what is free in %s: %w", tempDir, syscall.ENOSPC)
	}
	return io.NewSectionReader(s.spool, 0, size), s.Verify()
}

func copyTo(file *os.File, content io.Reader) (int64, error) {
	// The wrapper hides ReadFrom, which would copy in small pieces.
	return io.CopyBuffer(struct{ io.Writer }{file}, content, make([]byte, bufferSize))
}

// Next returns io.EOF after the last entry.
func (e *Entries) Next() (*tar.Header, error) {
	for {
		header, err := e.entryReader.Next()
		switch {
		case e.packing.Form == "":
			return header, err
		case IsEnd(err) && e.count == 0:
			return nil, &streamError{e.nothingLeft()}
		case err != nil:
			return nil, err
		case header.Typeflag == tar.TypeXGlobalHeader:
			continue
		case climbs(header.Name), header.Typeflag == tar.TypeLink && climbs(header.Linkname):
			return nil, &streamError{image.Errorf(image.ErrCorrupt, "its entry %.200q leads out of the archive", header.Name)}
		}
		if header.Typeflag == tar.TypeLink {
			header.Linkname = strip(header.Linkname, e.packing.Strip)
		}
		if header.Name = strip(header.Name, e.packing.Strip); path.Clean("/"+header.Name) != "/" {
			e.count++
			return header, nil
		}
	}
}

func (e *Entries) nothingLeft() error {
	if e.packing.Strip > 0 {
		return image.Errorf(image.ErrNoPath, "strip_components: %d leaves nothing of it; give a lower number", e.packing.Strip)
	}
	return image.Errorf(image.ErrNoPath, "it is empty")
}

// climbs reports whether a name goes above the archive's root.
func climbs(name string) bool {
	first, _, _ := strings.Cut(path.Clean(strings.TrimLeft(name, "/")), "/")
	return first == ".."
}

// strip counts as GNU tar does, for which a leading "./" is a component.
func strip(name string, components int) string {
	for ; components > 0 && name != ""; components-- {
		_, name, _ = strings.Cut(strings.TrimLeft(name, "/"), "/")
	}
	return name
}

// isTar knows the oldest format, which has no magic, by its header's checksum.
func isTar(start []byte) bool {
	const magicOffset = 257
	if len(start) < tarBlock {
		return false
	}
	magic := start[magicOffset:]
	if bytes.HasPrefix(magic, []byte("ustar\x00")) || bytes.HasPrefix(magic, []byte("ustar  \x00")) {
		return true
	}
	_, err := tar.NewReader(bytes.NewReader(start)).Next()
	return err == nil
}

// isEmptyTar wants only zeros: the two closing blocks, or a record of twenty.
func isEmptyTar(file *io.SectionReader) bool {
	if file.Size() != 2*tarBlock && file.Size() != 20*tarBlock {
		return false
	}
	content := make([]byte, file.Size())
	_, err := file.ReadAt(content, 0)
	return err == nil && len(bytes.Trim(content, "\x00")) == 0
}

func isProgram(start []byte) bool {
	return bytes.HasPrefix(start, []byte("\x7fELF")) || bytes.HasPrefix(start, []byte("#!"))
}

// modeFor is the mode of a file that comes without one.
func modeFor(start []byte) int64 {
	if isProgram(start) {
		return 0o755
	}
	return 0o644
}

func withoutCompression(name string) string {
	extension := path.Ext(name)
	if extension != name && slices.Contains([]string{".gz", ".xz", ".bz2", ".zst", ".zstd"}, extension) {
		return strings.TrimSuffix(name, extension)
	}
	return name
}

type oneFile struct {
	io.Reader
	header *tar.Header
}

func (f *oneFile) Next() (*tar.Header, error) {
	header := f.header
	if f.header = nil; header == nil {
		return nil, io.EOF
	}
	return header, nil
}

// Blame returns the better cause of a failure to read an archive: that it is
// not the one with the wanted hash. The stream must not be read afterwards.
func (s *Stream) Blame(cause error) error {
	if !s.layer.IsPacked() || !errors.Is(cause, image.ErrCorrupt) && !errors.Is(cause, image.ErrNoPath) {
		return cause
	}
	s.stopUnpacking()
	if _, err := io.Copy(io.Discard, s.stored); err != nil {
		return err
	}
	if err := s.checkDigest(); err != nil {
		return err
	}
	return cause
}
