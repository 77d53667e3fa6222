package layout

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"saltbridge/saltbridge/image"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// NameOf is the fullest name of an entry of a layout's index. containerd and
// Docker write the whole reference beside a bare tag. Other tools write one
// name, which may be either.
func NameOf(entry ocispec.Descriptor) string {
	return cmp.Or(entry.Annotations["io.containerd.image.name"], entry.Annotations[ocispec.AnnotationRefName])
}

// IsSignature holds for an entry of a layout's index that vouches for an image, and is none.
func IsSignature(entry ocispec.Descriptor) bool {
	name := NameOf(entry)
	tag, _, _ := strings.Cut(name[strings.LastIndexByte(name, ':')+1:], ".")
	hex, isReferrer := strings.CutPrefix(tag, "sha256-")
	kind := entry.Annotations["kind"] // as cosign save writes it
	return isReferrer && len(hex) == 64 ||
		kind == "dev.cosignproject.cosign/sigs" || kind == "dev.cosignproject.cosign/atts" ||
		strings.HasPrefix(entry.ArtifactType, "application/vnd.dev.sigstore.") ||
		strings.HasPrefix(entry.ArtifactType, "application/vnd.dev.cosign.")
}

// How well an entry's name fits the one that was asked for.
const (
	unrelated = iota
	sameEnding
	sameName
)

func closeness(entry ocispec.Descriptor, wanted string) int {
	name := NameOf(entry)
	switch {
	case wanted == "":
		return unrelated
	case name == wanted, entry.Annotations[ocispec.AnnotationRefName] == wanted:
		return sameName
	case strings.HasSuffix(name, ":"+wanted):
		return sameEnding
	}
	held, err := image.ParseReference(name)
	if ref, _ := image.ParseReference(wanted); err == nil && held == ref {
		return sameName
	}
	return unrelated
}

// pickTag takes the image of that name or bare tag, or with no tag the only one.
func pickTag(entries []ocispec.Descriptor, tag string, platform image.Platform) (ocispec.Descriptor, error) {
	var all []string
	var candidates []ocispec.Descriptor
	best := sameEnding
	for _, entry := range entries {
		if IsSignature(entry) {
			continue
		}
		all = append(all, NameOf(entry))
		switch fit := closeness(entry, tag); {
		case tag == "", fit == best:
			candidates = append(candidates, entry)
		case fit > best:
			best, candidates = fit, []ocispec.Descriptor{entry}
		}
	}
	slices.Sort(all)
	all = slices.Compact(all)
	if len(candidates) == 0 {
		return ocispec.Descriptor{}, noSingleImage(0, all)
	}
	// One image may be listed under several names.
	first := candidates[0]
	others := slices.DeleteFunc(candidates, func(entry ocispec.Descriptor) bool { return entry.Digest == first.Digest })
	if slices.ContainsFunc(others, func(entry ocispec.Descriptor) bool { return NameOf(entry) != NameOf(first) }) {
		return ocispec.Descriptor{}, noSingleImage(1+len(others), all)
	}
	candidates = append([]ocispec.Descriptor{first}, others...)
	unlabelled := slices.DeleteFunc(slices.Clone(candidates), func(entry ocispec.Descriptor) bool { return entry.Platform != nil })
	if len(unlabelled) > 1 {
		return ocispec.Descriptor{}, image.Errorf(image.ErrInvalid,
			"it holds several images that no tag or platform tells apart; add @DIGEST")
	}
	return image.PickPlatform(candidates, platform)
}

func noSingleImage(matches int, names []string) error {
	held := fmt.Sprintf("%q", names)
	if matches == 0 {
		return image.Errorf(image.ErrNotFound, "it holds no such image, only %s", held)
	}
	return image.Errorf(image.ErrInvalid, "it holds several images; name one of %s after a colon", held)
}
