package globs

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Selected is what is left of a directory after the excludes.
type Selected struct {
	// Source is the directory in the image. Destination may be empty.
	Source, Destination string
	// Paths are relative to Source, and include each directory.
	Paths []string
}

// Review fails when something was selected that an exclude was plainly meant
// to leave out. Where that is only possible, it warns.
func (s Selected) Review(excludes []string) (warnings []string, err error) {
	for _, glob := range excludes {
		if err := s.checkList(glob); err != nil {
			return nil, err
		}
		if err := s.checkLeadingFolders(glob); err != nil {
			return nil, err
		}
		if strings.Contains(strings.TrimRight(glob, "/"), "/") {
			continue
		}
		if deeper := s.firstMatch("**/" + glob); deeper != "" {
			warnings = append(warnings, fmt.Sprintf(
				"the exclude %q applies only at the top of %s, and not to %s; write '**/%s' for every depth, or '/%s' for the top alone",
				glob, s.Source, deeper, glob, glob))
		}
	}
	return warnings, nil
}

// checkList is for several globs in one item, as in "install loopback".
func (s Selected) checkList(glob string) error {
	parts := split(glob, ",;| \t\r\n")
	if len(parts) == 1 {
		return nil
	}
	for _, part := range BelowSource(parts, []string{s.Source}) {
		// A part of "*,v" matches everything, and proves nothing.
		if match := s.firstMatch(part); match != "" && strings.Trim(part, "*/") != "" {
			return fmt.Errorf("the exclude %q is one name, and does not leave out %s; write the list %s, or put a backslash before each separator in the name",
				glob, match, asList(parts))
		}
	}
	return nil
}

// checkLeadingFolders is for a glob that starts above the source or the
// destination, as "bin/install" does for the source /opt/cni/bin.
func (s Selected) checkLeadingFolders(glob string) error {
	names := Elements(glob)
	if len(names) < 2 || slices.Contains(s.Paths, names[0]) {
		return nil
	}
	for i, name := range names[:len(names)-1] {
		if name != path.Base(s.Source) && name != path.Base(s.Destination) {
			continue
		}
		rest := path.Join(names[i+1:]...)
		if match := s.firstMatch(rest); match != "" {
			return fmt.Errorf("the exclude %q does not leave out %s, since a glob starts below %s; write %q",
				glob, match, s.Source, rest)
		}
	}
	return nil
}

func (s Selected) firstMatch(glob string) string {
	glob = path.Join(Elements(glob)...)
	for _, selected := range s.Paths {
		if matched, _ := doublestar.Match(glob, selected); matched {
			return selected
		}
	}
	return ""
}
