// Package archive makes an image of one layer out of a tarball, a zip file or a
// plain file, on this host or at a URL, and finds its hash in a checksum file.
package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"syscall"

	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
	"saltbridge/saltbridge/image/unpack"
)

const maxChecksumBytes = 4 << 20

// Downloader calls read with what a URL gives, whose size is -1 if unknown. It
// may call read again after an ErrCorrupt.
type Downloader func(
	ctx context.Context, address *url.URL, progress func(image.Progress), read func(content io.Reader, size int64) error,
) error

// Archive is what a call says about one.
type Archive struct {
	Location
	// Hash is what the archive must have, unless it is to be read from
	// Checksums. A local archive needs neither.
	Hash      digest.Digest
	Checksums *Location
	// Strip and Form are as in image.Packing.
	Strip int
	Form  image.Form

	Download Downloader
}

// Identity is that of the archive when it has this hash.
func (a *Archive) Identity(hash digest.Digest) image.Identity {
	packing := image.Packing{Form: a.Form, Name: a.name(), Strip: a.Strip}
	if a.IsRemote() {
		packing.Place = a.Key()
	}
	id := digest.FromString(fmt.Sprintf("%s %q %q %d %s", hash, packing.Form, packing.Name, packing.Strip, packing.Place))
	return image.Identity{Digest: hash, ID: id, Layers: []image.Layer{{Digest: hash, Size: image.UnknownSize, Packing: packing}}}
}

// Content reads the archive itself. Whoever does checks its hash.
func (a *Archive) Content(identity image.Identity, progress func(image.Progress)) *image.Content {
	return &image.Content{Layers: identity.Layers, Remote: a.IsRemote(),
		ReadLayer: func(ctx context.Context, read func(io.Reader) error) error {
			return a.read(ctx, a.Location, progress, read)
		}}
}

// Stamp changes whenever a local archive does.
func (a *Archive) Stamp() (string, error) {
	info, err := os.Stat(a.file)
	if err != nil {
		return "", notFoundIfMissing(err)
	}
	return cache.Stamp(info), nil
}

// Sum reads the archive, and checks it against wanted unless that is empty.
func (a *Archive) Sum(ctx context.Context, wanted digest.Digest, progress func(image.Progress)) (actual digest.Digest, err error) {
	algorithm := digest.SHA256
	if wanted != "" {
		algorithm = wanted.Algorithm()
	}
	err = a.read(ctx, a.Location, progress, func(content io.Reader) (err error) {
		actual, err = algorithm.FromReader(content)
		return err
	})
	if err == nil && wanted != "" && actual != wanted {
		return "", unpack.Mismatch(actual, wanted)
	}
	return actual, err
}

// ReadChecksums returns the hash that the checksum file gives for the archive.
func (a *Archive) ReadChecksums(ctx context.Context, progress func(image.Progress)) (hash digest.Digest, err error) {
	err = a.read(ctx, *a.Checksums, progress, func(content io.Reader) error {
		data, err := io.ReadAll(io.LimitReader(content, maxChecksumBytes+1))
		if err != nil {
			return err
		}
		if len(data) > maxChecksumBytes {
			return image.Errorf(image.ErrLimit, "it has more than the limit of %d bytes; check that it is the checksum file", maxChecksumBytes)
		}
		hash, err = findChecksum(data, a.path)
		return err
	})
	if err != nil {
		return "", fmt.Errorf("cannot use the checksum file %s: %w", a.Checksums, err)
	}
	return hash, nil
}

func (a *Archive) read(ctx context.Context, from Location, progress func(image.Progress), read func(io.Reader) error) error {
	message := "reading " + from.String()
	metered := func(content io.Reader, size int64) error {
		total := max(size, 0)
		if err := image.DefaultLimits.CheckBytes(total); err != nil {
			return err
		}
		return read(unpack.Meter(ctx, content, func(done int64, _ bool) error {
			progress(image.Progress{Message: message, Done: done, Total: total})
			return nil
		}))
	}
	if from.IsRemote() {
		return a.Download(ctx, from.address, progress, metered)
	}
	// A plain open of a FIFO would wait for ever.
	file, err := os.OpenFile(from.file, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return notFoundIfMissing(err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return image.Errorf(image.ErrInvalid, "it is not a regular file")
	}
	return metered(file, info.Size())
}

func notFoundIfMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return image.Errorf(image.ErrNotFound, "%w", err)
	}
	return err
}
