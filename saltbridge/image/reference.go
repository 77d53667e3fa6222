package image

import (
	_ "crypto/sha256" // registers the digest algorithms
	_ "crypto/sha512"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
)

// Transport says what kind of place a reference names.
type Transport string

const (
	// Named is an image in a registry or a runtime.
	Named Transport = ""
	// Layout is an OCI image layout directory.
	Layout Transport = "oci"
	// Archive is a file written by "docker save".
	Archive Transport = "docker-archive"
	// OCIArchive is a tar file of a Layout.
	OCIArchive Transport = "oci-archive"
	// Published is a tarball, a zip file or a plain file. Its Path, which may be
	// a URL, is only for showing, and ParseReference never gives one.
	Published Transport = "archive"
)

// IsFile reports whether a reference that begins so goes on with a path.
func (t Transport) IsFile() bool { return t == Layout || t == Archive || t == OCIArchive }

// Reference names an image. When it has a digest, the tag is only a remark.
type Reference struct {
	Transport Transport
	// Registry ("docker.io") and Repository ("library/busybox") are set for Named.
	Registry, Repository string
	// Path is set for an image in a file.
	Path string
	// Tag is "latest" for a Named image written with neither tag nor digest.
	// In a file it picks one of several images.
	Tag    string
	Digest digest.Digest
}

// A registry may be called "oci", as in oci:5000/tools.
var portThenPath = regexp.MustCompile(`^[0-9]+/`)

// ParseReference reads [docker://]NAME[:TAG][@DIGEST], or one of oci:,
// oci-archive: and docker-archive: before PATH[:[NAME:]TAG][@DIGEST].
func ParseReference(text string) (Reference, error) {
	text = strings.TrimSpace(text)
	ref, err := parseReference(text)
	if err != nil {
		return Reference{}, Errorf(ErrInvalid, "cannot read the image reference %q: %w", withoutLogin(text), err)
	}
	return ref, nil
}

func parseReference(text string) (Reference, error) {
	scheme, rest, found := strings.Cut(text, ":")
	if transport := Transport(scheme); found && transport.IsFile() && !portThenPath.MatchString(rest) {
		return parseFileReference(transport, rest)
	}
	text = strings.TrimRight(strings.TrimPrefix(text, "docker://"), "/")
	if scheme, _, found := strings.Cut(withoutLogin(text), "://"); found {
		return Reference{}, Errorf(ErrInvalid, "leave out %s://", scheme)
	}
	if withoutLogin(text) != text {
		return Reference{}, Errorf(ErrInvalid, "give the login in auth")
	}
	named, err := reference.ParseNormalizedNamed(text)
	if err != nil {
		return Reference{}, err
	}
	ref := Reference{Registry: reference.Domain(named), Repository: reference.Path(named)}
	if digested, ok := named.(reference.Digested); ok {
		ref.Digest = digested.Digest()
	}
	if tagged, ok := reference.TagNameOnly(named).(reference.Tagged); ok {
		ref.Tag = tagged.Tag()
	}
	return ref, nil
}

// A login ends at the last @ that no digest follows. Its password may hold any character.
var (
	beforeDigest = regexp.MustCompile(`(?s)^(.*?)(@sha[0-9]+:[^/@]*/*)?$`)
	login        = regexp.MustCompile(`(?s)^([a-z]+://)?.*@([^@]*[./][^@]*)$`)
)

func withoutLogin(text string) string {
	parts := beforeDigest.FindStringSubmatch(text)
	return login.ReplaceAllString(parts[1], "$1***@$2") + parts[2]
}

var trailingDigest = regexp.MustCompile(`@(sha[0-9]+:[^/@]*)$`)

func parseFileReference(transport Transport, text string) (Reference, error) {
	ref := Reference{Transport: transport}
	if match := trailingDigest.FindStringSubmatch(text); match != nil {
		ref.Digest, text = digest.Digest(match[1]), strings.TrimSuffix(text, match[0])
		if err := ref.Digest.Validate(); err != nil {
			return Reference{}, err
		}
	}
	path, tag, tagged := strings.Cut(text, ":")
	switch {
	case !filepath.IsAbs(path):
		return Reference{}, Errorf(ErrInvalid, "want an absolute path after %s:", transport)
	case tagged && tag == "":
		return Reference{}, Errorf(ErrInvalid, "the tag is empty")
	case strings.Contains(tag, "@") || strings.TrimSpace(tag) != tag:
		return Reference{}, Errorf(ErrInvalid, "the tag %q is malformed", tag)
	}
	ref.Path, ref.Tag = filepath.Clean(path), tag
	return ref, nil
}

// Name is the reference without tag and digest, as in "docker.io/library/busybox".
func (r Reference) Name() string {
	switch r.Transport {
	case Named:
		return r.Registry + "/" + r.Repository
	case Published:
		return r.Path
	}
	return string(r.Transport) + ":" + r.Path
}

// String is the full form, which ParseReference reads back.
func (r Reference) String() string {
	text := r.Name()
	if r.Tag != "" {
		text += ":" + r.Tag
	}
	if r.Digest != "" {
		text += "@" + r.Digest.String()
	}
	return text
}

// Pinned names the same repository by digest alone.
func (r Reference) Pinned(d digest.Digest) Reference {
	r.Tag, r.Digest = "", d
	return r
}

// Canonical drops a tag that a digest overrides.
func (r Reference) Canonical() Reference {
	if r.Digest != "" {
		return r.Pinned(r.Digest)
	}
	return r
}
