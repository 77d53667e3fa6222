package image

import "github.com/opencontainers/go-digest"

// Identity is one image for one platform.
type Identity struct {
	// Digest is what NAME@DIGEST would say: that of the index or manifest which
	// the tag points to. For an image that has none, it is the ID.
	Digest digest.Digest `json:"digest"`
	// ID is the digest of the image's configuration, as CRI and Docker's classic store give it.
	// That of an artifact or an archive is derived, and names no blob.
	ID digest.Digest `json:"id"`
	// Layers, bottom first, are nil when the source does not know them.
	Layers []Layer `json:"layers,omitempty"`
}

// Same reports whether both are one image. It also holds for an ID that is the
// digest, which is all that Docker before 28 tells of an image in its containerd store.
func (i Identity) Same(other Identity) bool {
	return i.ID == other.ID || i.Digest == other.Digest || i.ID == other.Digest || i.Digest == other.ID
}

// HasDigest is false for an image that Docker built or loaded.
func (i Identity) HasDigest() bool { return i.Digest != i.ID }

// Validate makes the digests safe to use as file names.
func (i Identity) Validate() error {
	if len(i.Layers) > maxLayers {
		return Errorf(ErrLimit, "it has %d layers; the limit is %d", len(i.Layers), maxLayers)
	}
	digests := []digest.Digest{i.Digest, i.ID}
	for _, layer := range i.Layers {
		digests = append(digests, layer.Digest)
	}
	for _, d := range digests {
		if err := checkDigest(d); err != nil {
			return err
		}
	}
	return nil
}

func checkDigest(d digest.Digest) error {
	if err := d.Validate(); err != nil {
		return Errorf(ErrCorrupt, "it names the digest %.80q: %w", d, err)
	}
	return nil
}

// UnknownSize is the Size of an archive.
const UnknownSize = -1

// Layer is a tar stream, compressed or not, unless Packing says otherwise.
type Layer struct {
	Digest digest.Digest `json:"digest"`
	// Size is that of the stream as stored.
	Size int64 `json:"size"`
	// DiffID is true when Digest is that of the decompressed stream.
	DiffID  bool    `json:"diff_id,omitempty"`
	Packing Packing `json:"packing,omitzero"`
}
