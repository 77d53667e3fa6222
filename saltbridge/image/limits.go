package image

// The limits lie above what real images hold. The manual lists them.
const (
	// MaxManifestBytes bounds an index, a manifest or a configuration.
	MaxManifestBytes = 16 << 20

	// MaxLinks bounds the symbolic links on one path, as Linux does.
	maxLinks = 40
	// MaxPathBytes bounds a path or a link's target.
	maxPathBytes = 4096

	maxIndexDepth = 8
	maxLayers     = 512
)

// Limits are those that tests lower.
type limits struct {
	// Bytes bounds a layer once decompressed, and a selection.
	bytes int64
	// Entries and TextBytes (names and link targets) bound the layers that one
	// selection consults, and Entries also what it visits.
	entries, textBytes int
}

// DefaultLimits apply outside tests.
var defaultLimits = limits{bytes: 64 << 30, entries: 4_000_000, textBytes: 256 << 20}

// CheckIndex refuses too many entries, or too much text in their names.
func (l limits) checkIndex(entries, textBytes int) error {
	if entries > l.entries {
		return Errorf(ErrLimit, "it has more entries than the limit of %d", l.entries)
	}
	if textBytes > l.textBytes {
		return Errorf(ErrLimit, "its names are longer in all than the limit of %d bytes", l.textBytes)
	}
	return nil
}

// CheckBytes refuses too much content.
func (l limits) checkBytes(bytes int64) error {
	if bytes < 0 || bytes > l.bytes {
		return Errorf(ErrLimit, "it holds more than the limit of %d bytes", l.bytes)
	}
	return nil
}

// ErrLinkDepth is the ErrLimit of a path with more than MaxLinks links.
var errLinkDepth = Errorf(ErrLimit, "it leads through more than %d symbolic links, or they form a loop", maxLinks)
