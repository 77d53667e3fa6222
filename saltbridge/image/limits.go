package image

// The limits lie above what real images hold. The manual lists them.
const (
	// MaxManifestBytes bounds an index, a manifest or a configuration.
	MaxManifestBytes = 16 << 20

	// MaxLinks bounds the symbolic links on one path, as Linux does.
	MaxLinks = 40
	// MaxPathBytes bounds a path or a link's target.
	MaxPathBytes = 4096

	maxIndexDepth = 8
	maxLayers     = 512
)

// Limits are those that tests lower.
type Limits struct {
	// Bytes bounds a layer once decompressed, and a selection.
	Bytes int64
	// Entries and TextBytes (names and link targets) bound the layers that one
	// selection consults, and Entries also what it visits.
	Entries, TextBytes int
}

// DefaultLimits apply outside tests.
var DefaultLimits = Limits{Bytes: 64 << 30, Entries: 4_000_000, TextBytes: 256 << 20}

// CheckIndex refuses too many entries, or too much text in their names.
func (l Limits) CheckIndex(entries, textBytes int) error {
	if entries > l.Entries {
		return Errorf(ErrLimit, "it has more entries than the limit of %d", l.Entries)
	}
	if textBytes > l.TextBytes {
		return Errorf(ErrLimit, "its names are longer in all than the limit of %d bytes", l.TextBytes)
	}
	return nil
}

// CheckBytes refuses too much content.
func (l Limits) CheckBytes(bytes int64) error {
	if bytes < 0 || bytes > l.Bytes {
		return Errorf(ErrLimit, "it holds more than the limit of %d bytes", l.Bytes)
	}
	return nil
}

// ErrLinkDepth is the ErrLimit of a path with more than MaxLinks links.
var ErrLinkDepth = Errorf(ErrLimit, "it leads through more than %d symbolic links, or they form a loop", MaxLinks)
