package receipt

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	// version matches what stands for one in an ID: 1.2.3-rc1, v2, a number by itself, or a hash.
	version = regexp.MustCompile(`(?i)[0-9a-f]{7,}|(v?\d+\.\d+|(\b|_)v?\d+)([-+._]?(alpha|beta|rc)?\.?\d+)*`)
	// dottedVersion is for the path of an archive, where a lone number may tell programs apart.
	dottedVersion   = regexp.MustCompile(`\d+(\.\d+)+`)
	versionFolder   = regexp.MustCompile(`(?:^|/)v(\d+(\.\d+)+)[^/]*/`)
	numberedArchive = regexp.MustCompile(`[-_]v?(\d+)\.(tar(\.\w+)?|t[gx]z|zip)$`)
	// architectures end the names of archives too, as in linux-x86_64.zip.
	architectures = []string{"32", "64", "386"}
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

// Version is the image's tag. Without one it is the version in its name, or else the start of its digest.
func (o Origin) Version() string {
	const shortDigest = 12
	name, _, _ := strings.Cut(o.Image, "@")
	if _, tag, tagged := strings.Cut(path.Base(name), ":"); tagged {
		return tag
	}
	_, afterHost, _ := strings.Cut(strings.Replace(name, "://", ":", 1), "/")
	if found := versionFolder.FindStringSubmatch(afterHost); found != nil {
		return found[1]
	}
	// Other folders may be named for the version of something else.
	for _, element := range slices.Backward(strings.Split(afterHost, "/")) {
		if found := dottedVersion.FindString(element); found != "" {
			return found
		}
	}
	if found := numberedArchive.FindStringSubmatch(afterHost); found != nil && !slices.Contains(architectures, found[1]) {
		return found[1]
	}
	_, digest, _ := strings.Cut(o.Digest, ":")
	return digest[:min(len(digest), shortDigest)]
}

// IsCalled reports whether a name is the origin's digest or image, which may lack its registry.
func (o Origin) IsCalled(name string) bool {
	return name == o.Digest || name == o.Image || strings.HasSuffix(o.Image, "/"+name)
}
