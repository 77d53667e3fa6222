package receipt

import "regexp"

var (
	// version matches what stands for one in an ID: 1.2.3-rc1, v2, a number by itself, or a hash.
	version = regexp.MustCompile(`(?i)[0-9a-f]{7,}|(v?\d+\.\d+|(\b|_)v?\d+)([-+._]?(alpha|beta|rc)?\.?\d+)*`)
	// dottedVersion is for the path of an archive, where a lone number may tell programs apart.
	dottedVersion = regexp.MustCompile(`\d+(\.\d+)+`)
	tagAndDigest  = regexp.MustCompile(`(:[\w.-]+)?(@\w+:\w+)?$`)
)

// DifferInVersion reports whether two owners' names differ in a version alone.
func DifferInVersion(a, b string) bool {
	return a != b && version.ReplaceAllString(a, "\x00") == version.ReplaceAllString(b, "\x00")
}

// Repository is the same for all versions of an image.
func (o Origin) Repository() string {
	return dottedVersion.ReplaceAllString(tagAndDigest.ReplaceAllString(o.Image, ""), "")
}
