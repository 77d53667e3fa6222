package globs

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Elements splits a path or a glob, dropping the elements that mean nothing.
func Elements(p string) []string {
	return slices.DeleteFunc(strings.Split(p, "/"), func(name string) bool { return name == "" || name == "." })
}

// Covers reports whether a valid glob matches rel or a directory above it.
func Covers(glob, rel string) bool {
	for ; rel != "."; rel = path.Dir(rel) {
		if doublestar.MatchUnvalidated(glob, rel) {
			return true
		}
	}
	return false
}

// Match reports whether one of the valid globs matches rel itself.
func Match(globs []string, rel string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool { return doublestar.MatchUnvalidated(glob, rel) })
}

// MayMatchBelow reports whether one of the valid globs could match a path in
// the directory rel. It errs towards true.
func MayMatchBelow(globs []string, rel string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool {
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
