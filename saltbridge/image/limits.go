package image

// The limits lie above what real images hold. docs/images.md lists them.
const (
	// MaxManifestBytes bounds an index, a manifest or a configuration.
	MaxManifestBytes = 16 << 20

	maxIndexDepth = 8
	maxLayers     = 512
)
