package image

// The limits lie above what real images hold. docs/reference/limits.md lists them.
const (
	// MaxManifestBytes bounds an index, a manifest or a configuration.
	MaxManifestBytes = 16 << 20

	maxIndexDepth = 8
	maxLayers     = 512
	maxLinks      = 40 // as in Linux
	maxPathBytes  = 4096
	maxNameBytes  = 255
	maxZstdWindow = 128 << 20
)

// limits are those that tests lower.
type limits struct {
	// bytes bounds a layer once decompressed, and a selection.
	bytes int64
	// entries and textBytes (names and link targets) bound the layers that one
	// selection consults, and entries also what it visits.
	entries, textBytes int
}

var defaultLimits = limits{bytes: 64 << 30, entries: 4_000_000, textBytes: 256 << 20}

func (l limits) checkIndex(entries, textBytes int) error {
	if entries > l.entries {
		return Errorf(ErrLimit, "it has more entries than the limit of %d", l.entries)
	}
	if textBytes > l.textBytes {
		return Errorf(ErrLimit, "its names are longer in all than the limit of %d bytes", l.textBytes)
	}
	return nil
}

func (l limits) checkBytes(bytes int64) error {
	if bytes < 0 || bytes > l.bytes {
		return Errorf(ErrLimit, "it holds more than the limit of %d bytes", l.bytes)
	}
	return nil
}
