// Package layout reads images from this host's files: OCI layouts, tar files
// of them, and the archives that "docker save" writes.
package layout

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// SourceOf returns the source for a reference to a layout or an archive.
func SourceOf(ref image.Reference) image.Source {
	if ref.Transport == image.Archive {
		return archiveSource{}
	}
	return layoutSource{}
}

// Stamp changes whenever the layout's index or the archive does.
func Stamp(ref image.Reference) (string, error) {
	info, err := os.Stat(ref.Path)
	if err == nil && info.IsDir() && ref.Transport != image.Archive {
		info, err = os.Stat(filepath.Join(ref.Path, ocispec.ImageIndexFile))
	}
	if err != nil {
		return "", notFoundIfMissing(err)
	}
	return cache.Stamp(info), nil
}

func notFoundIfMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return image.Errorf(image.ErrNotFound, "%w", err)
	}
	return err
}

// openRegular does not wait, as a plain open of a FIFO would for ever.
func openRegular(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, notFoundIfMissing(err)
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return nil, image.Errorf(image.ErrCorrupt, "%s is not a regular file", path)
	}
	return file, nil
}

// readDocument reads what one of the open functions returned.
func readDocument[R io.ReadCloser](reader R, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	data, err := io.ReadAll(io.LimitReader(reader, image.MaxManifestBytes+1))
	if len(data) > image.MaxManifestBytes {
		return nil, image.Errorf(image.ErrLimit, "it has a manifest or configuration above the limit of %d bytes",
			image.MaxManifestBytes)
	}
	return data, err
}
