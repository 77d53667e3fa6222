package cache

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/image"
)

// A program is often larger than the whole layer that it came in. The cache can
// then give the file to an install, and keep it packed: the layer is made durable,
// stamped and kept as the file was, and a symlink beside the file names it.
const packedSuffix = ".packed"

// leastPacked is the size below which a copy costs less than keeping the layer durable.
const leastPacked = 4 << 20

// MayBePacked spares the many small files any further question.
func MayBePacked(fileSize int64) bool { return fileSize >= leastPacked }

// IsWorthPacking reports whether a layer should stand in for one of its files.
// It then takes no more room, and unpacking it is not much more work than the file is.
func IsWorthPacking(layer image.Layer, fileSize int64) bool {
	isPlain := !layer.IsPacked() && !layer.DiffID && layer.Digest.Algorithm() == digest.SHA256
	return isPlain && MayBePacked(fileSize) && fileSize >= layer.Size
}

const layerPrefix = "sha256-"

func (c *Cache) packedPath(sum string) string { return c.Path(FilesDir, sum+packedSuffix) }

// NotePacked records that a cached layer, whose digest was just checked, holds the files.
func (c *Cache) NotePacked(layer image.Layer, sums []string) error {
	if len(sums) == 0 {
		return nil
	}
	name := layerPrefix + layer.Digest.Encoded()
	file, err := os.Open(c.Path(BlobsDir, name))
	if err != nil {
		return ignoreMissing(err) // it was evicted, so the files stay as they are
	}
	defer file.Close()
	if err := errors.Join(c.syncAndStamp(file, name), durable.Sync(c.Path(BlobsDir, ""))); err != nil {
		return err
	}
	for _, sum := range sums {
		if _, ok := c.layerHolding(sum); ok {
			continue
		}
		if err := replaceLink(name, c.packedPath(sum)); err != nil {
			return err
		}
	}
	return durable.Sync(c.Path(FilesDir, ""))
}

// layerHolding returns the sound layer that holds a file, if one is known.
func (c *Cache) layerHolding(sum string) (image.Layer, bool) {
	name, _ := os.Readlink(c.packedPath(sum))
	layerSum, isNamed := strings.CutPrefix(name, layerPrefix)
	layer := image.Layer{Digest: digest.NewDigestFromEncoded(digest.SHA256, layerSum)}
	if !isNamed || layer.Digest.Validate() != nil {
		return layer, false
	}
	file, err := os.Open(c.Path(BlobsDir, name))
	if err != nil {
		return layer, false
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return layer, false
	}
	layer.Size = info.Size()
	return layer, c.checkFile(file, name, layerSum) == nil
}

// Packed returns the layer from which a file that was given away can be had again.
func (c *Cache) Packed(sum string) (image.Layer, bool) {
	if !isMissing(c.Path(FilesDir, sum)) {
		return image.Layer{}, false
	}
	return c.layerHolding(sum)
}

// hasPacked is for a file that was just found missing. Another call may have unpacked it since.
func (c *Cache) hasPacked(sum string) bool {
	_, isPacked := c.Packed(sum)
	return isPacked || c.HasFile(sum)
}

// pinLayer pins the layer that a file's link names, and returns no name if there is no link.
func (l *Lease) pinLayer(sum string) (name string, err error) {
	if name, err = os.Readlink(l.cache.packedPath(sum)); err != nil {
		return "", ignoreMissing(err)
	}
	return name, l.Pin(name)
}

// usePacked reports whether a file is Packed, and then keeps its layer as if it were the file.
func (l *Lease) usePacked(sum string) (bool, error) {
	name, err := l.pinLayer(sum)
	if name == "" || err != nil {
		return false, err
	}
	Touch(l.cache.stampPath(name))
	return l.cache.hasPacked(sum), nil
}

// GiveAway calls take with the path of a pinned file, if the cache also has it
// packed and no other call uses it. It reports whether the file was taken.
func (l *Lease) GiveAway(sum string, take func(path string) (bool, error)) (taken bool, err error) {
	c := l.cache
	layerName, err := l.pinLayer(sum)
	if layerName == "" || err != nil {
		return false, err
	}
	if alone, err := l.locks.TryLock(fileSpace.offset(sum)); !alone {
		return false, err
	}
	defer func() { err = errors.Join(err, l.locks.Share(fileSpace.offset(sum))) }()
	if _, isPacked := c.layerHolding(sum); !isPacked || !c.HasFile(sum) {
		return false, nil
	}
	if taken, err = take(c.Path(FilesDir, sum)); !taken {
		return false, err
	}
	// This also tells a prune that is under way that the layer has become needed.
	Touch(c.stampPath(layerName))
	_ = os.Remove(c.stampPath(sum)) // it matches no other file
	// Without a journal, a power cut could bring the old name back beside the new one.
	return true, errors.Join(err, durable.Sync(c.Path(FilesDir, "")))
}

// packedFiles maps the SHA-256 of each file that has a layer to that layer's name.
func (c *Cache) packedFiles() (map[string]string, error) {
	entries, err := c.list(FilesDir)
	layers := map[string]string{}
	for _, entry := range entries {
		if sum, ok := strings.CutSuffix(entry.Name(), packedSuffix); ok {
			layers[sum], _ = os.Readlink(c.packedPath(sum)) // an empty name is no layer's
		}
	}
	return layers, err
}

// forgetPacked removes those of the files' links whose layers have gone.
func (c *Cache) forgetPacked(packed map[string]string) {
	for sum := range packed {
		// Another call may have linked it to another layer since.
		if layer, err := os.Readlink(c.packedPath(sum)); err == nil && isMissing(c.Path(BlobsDir, layer)) {
			_ = os.Remove(c.packedPath(sum)) // a link to no layer means nothing
		}
	}
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
