package image

import (
	"strings"

	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Platform is an operating system and a processor.
type Platform = ocispec.Platform

// ParsePlatform reads "linux/arm64", "linux/arm/v7" or "arm64". Empty text
// means this host.
func ParsePlatform(text string) (Platform, error) {
	if text == "" {
		return platforms.Normalize(platforms.DefaultSpec()), nil
	}
	platform, err := platforms.Parse(strings.TrimRight(text, "/"))
	if err != nil {
		return Platform{}, Errorf(ErrInvalid, "cannot read the platform %q: want OS/ARCHITECTURE[/VARIANT], as in linux/arm64", text)
	}
	return platforms.Normalize(platform), nil
}

// FormatPlatform is the inverse of ParsePlatform.
func FormatPlatform(platform Platform) string { return platforms.Format(platform) }

// suits reports whether an image built for have serves want: the same
// architecture, in the same or an older variant. An image that names no
// architecture suits all.
func suits(have, want Platform) bool {
	if have.Architecture == "" {
		return true
	}
	have = platforms.Normalize(have)
	return have.Architecture == want.Architecture && platforms.Only(want).Match(have)
}
