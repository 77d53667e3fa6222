package image

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Selection says what to take from an image.
type Selection struct {
	// Sources are paths in the image; the first that exists is taken.
	Sources []string
	// Include and Exclude are globs on paths below a directory. One that
	// matches a directory covers all in it, and Exclude wins.
	Include, Exclude []string
}

// Validate finds what is wrong with a selection without reading an image.
func (s Selection) Validate() error {
	_, err := s.tidy()
	return err
}

// tidy gives one spelling to selections that mean the same.
func (s Selection) tidy() (tidy Selection, err error) {
	if len(s.Sources) == 0 {
		return tidy, Errorf(ErrInvalid, "no source is given")
	}
	for _, source := range s.Sources {
		if source == "" || len(source) > maxPathBytes {
			return tidy, Errorf(ErrInvalid, "the source %.80q is not a path", source)
		}
		// ".." is kept: what it means depends on the links before it.
		tidy.Sources = append(tidy.Sources, "/"+strings.Join(elements(source), "/"))
	}
	if tidy.Include, err = tidyGlobs(s.Include); err != nil {
		return tidy, err
	}
	tidy.Exclude, err = tidyGlobs(s.Exclude)
	return tidy, err
}

func tidyGlobs(globs []string) ([]string, error) {
	var tidy []string
	for _, glob := range globs {
		clean := strings.Join(elements(glob), "/")
		if clean == "" || !doublestar.ValidatePattern(clean) {
			return nil, Errorf(ErrInvalid, "the glob %q is malformed", glob)
		}
		tidy = append(tidy, clean)
	}
	slices.Sort(tidy)
	return slices.Compact(tidy), nil
}

// elements splits a path, dropping the elements that mean nothing.
func elements(p string) []string {
	return slices.DeleteFunc(strings.Split(p, "/"), func(name string) bool { return name == "" || name == "." })
}

// covers reports whether the glob matches rel or a directory above it.
func covers(glob, rel string) bool {
	for ; rel != "."; rel = path.Dir(rel) {
		if doublestar.MatchUnvalidated(glob, rel) {
			return true
		}
	}
	return false
}

// matchesAny does not look at the directories above rel.
func matchesAny(globs []string, rel string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool { return doublestar.MatchUnvalidated(glob, rel) })
}

func (s *Selection) excludes(rel string) bool {
	return slices.ContainsFunc(s.Exclude, func(glob string) bool { return covers(glob, rel) })
}

func (s *Selection) includes(rel string) bool {
	return len(s.Include) == 0 || rel == "." || slices.ContainsFunc(s.Include, func(glob string) bool { return covers(glob, rel) })
}

// mayIncludeBelow errs towards true.
func (s *Selection) mayIncludeBelow(rel string) bool {
	return slices.ContainsFunc(s.Include, func(glob string) bool {
		for name := range strings.SplitSeq(rel, "/") {
			var part string
			part, glob, _ = strings.Cut(glob, "/")
			switch {
			case part == "":
				return false
			case part == "**" || strings.ContainsAny(part, `{[\`):
				return true
			case !doublestar.MatchUnvalidated(part, name):
				return false
			}
		}
		return glob != ""
	})
}
