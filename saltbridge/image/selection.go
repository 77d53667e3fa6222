package image

import (
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"saltbridge/saltbridge/image/globs"
)

// Selection says what to take from an image.
type Selection struct {
	// Sources are paths in the image; the first that exists is taken.
	Sources []string
	// Whole stands for an archive's root, or its one plain file, when there are no Sources.
	Whole bool
	// Include and Exclude are globs on paths below a directory. One that
	// matches a directory covers all in it, and Exclude wins.
	Include, Exclude []string
}

// Validate finds what is wrong with a selection without reading an image.
func (s Selection) Validate() error {
	_, err := s.Tidy()
	return err
}

// Tidy gives one spelling to selections that mean the same.
func (s Selection) Tidy() (tidy Selection, err error) {
	if tidy.Whole = s.Whole && len(s.Sources) == 0; len(s.Sources) == 0 && !s.Whole {
		return tidy, Errorf(ErrInvalid, "no source is given")
	}
	for _, source := range s.Sources {
		if source == "" || len(source) > MaxPathBytes {
			return tidy, Errorf(ErrInvalid, "the source %.80q is not a path", source)
		}
		// ".." is kept: what it means depends on the links before it.
		tidy.Sources = append(tidy.Sources, "/"+strings.Join(globs.Elements(source), "/"))
	}
	if tidy.Include, err = tidyGlobs(s.Include); err != nil {
		return tidy, err
	}
	tidy.Exclude, err = tidyGlobs(s.Exclude)
	return tidy, err
}

func tidyGlobs(patterns []string) ([]string, error) {
	var tidy []string
	for _, glob := range patterns {
		clean := strings.Join(globs.Elements(glob), "/")
		if clean == "" || !doublestar.ValidatePattern(clean) {
			return nil, Errorf(ErrInvalid, "the glob %q is malformed", glob)
		}
		tidy = append(tidy, clean)
	}
	slices.Sort(tidy)
	return slices.Compact(tidy), nil
}

// Excludes reports whether an exclude covers a path below the source.
func (s *Selection) Excludes(rel string) bool {
	return slices.ContainsFunc(s.Exclude, func(glob string) bool { return globs.Covers(glob, rel) })
}

// Includes reports whether the includes let a path below the source in.
func (s *Selection) Includes(rel string) bool {
	if len(s.Include) == 0 || rel == "." {
		return true
	}
	return slices.ContainsFunc(s.Include, func(glob string) bool { return globs.Covers(glob, rel) })
}
