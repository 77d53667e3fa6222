package image

import (
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Form says how a blob that is no image's layer holds its files.
type Form string

const (
	// ByContent is a tar file, a zip file or one plain file, compressed or not.
	ByContent Form = "by-content"
	// AsIs is one file, whatever its content.
	AsIs Form = "as-is"
)

// Packing makes a layer of an archive or of an artifact's file. Such a layer
// has no whiteouts. It is zero for the layers of images.
type Packing struct {
	Form Form `json:"form"`
	// Name is the path of the file, if the blob is only one.
	Name string `json:"name,omitempty"`
	// Strip is how many leading components each entry's name loses.
	Strip int `json:"strip,omitempty"`
	// Place stands for the URL that the blob comes from. Nothing cached from
	// another is used, or a new URL with the old hash would pass unnoticed.
	Place string `json:"place,omitempty"`
}

// IsPacked is false for the layer of an image.
func (l Layer) IsPacked() bool { return l.Packing.Form != "" }

// IsArtifact holds for files that were pushed to a registry, which no runtime can run.
func (i Identity) IsArtifact() bool { return slices.ContainsFunc(i.Layers, Layer.IsPacked) }

// ErrArtifact is the ErrInvalid of an artifact where an image is needed.
var ErrArtifact = Errorf(ErrInvalid, "it is an artifact, which no runtime can hold; extract installs its files")

// isArtifact tells a manifest of files from an image's. The titles of its
// layers do not, since some builders give them to images too.
func isArtifact(artifactType string, config ocispec.Descriptor) bool {
	runnable := []string{"", ocispec.MediaTypeImageConfig, "application/vnd.docker.container.image.v1+json", "application/octet-stream"}
	return artifactType != "" || !slices.Contains(runnable, config.MediaType)
}

// emptyConfigBytes is the size of "{}".
const emptyConfigBytes = 2

// mayNamePlatform is false for an artifact's own configuration, which may be anything.
func mayNamePlatform(config ocispec.Descriptor, artifact bool) bool {
	// ORAS writes --artifact-platform under one of these, by its version.
	platformTypes := []string{ocispec.MediaTypeImageConfig, "application/vnd.unknown.config.v1+json"}
	return !artifact || config.Size > emptyConfigBytes && slices.Contains(platformTypes, config.MediaType)
}

// artifactPacking lays a blob out as "oras pull" does. ORAS calls any file a
// tar by its media type, so that counts only for a blob without a title.
func artifactPacking(blob ocispec.Descriptor) Packing {
	title := blob.Annotations[ocispec.AnnotationTitle]
	switch {
	case title != "" && blob.Annotations["io.deis.oras.content.unpack"] == "true":
		return Packing{Form: ByContent, Name: title}
	case title != "":
		return Packing{Form: AsIs, Name: title}
	case strings.Contains(blob.MediaType, "tar"):
		return Packing{}
	}
	return Packing{Form: AsIs, Name: blob.Digest.String()}
}

// artifactID takes the place of the configuration's digest, which most artifacts share.
func artifactID(manifest digest.Digest) digest.Digest {
	return digest.FromString("artifact " + manifest.String())
}
