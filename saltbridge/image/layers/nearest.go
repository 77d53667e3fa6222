package layers

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	maxSuggestions = 3
	maxTopNames    = 8
	// shortestPart keeps a name such as "a" from resembling all that holds that letter.
	shortestPart = 3
)

// suggestion is a path with its distances from a wanted one.
type suggestion struct {
	path           string
	byName, byPath int
}

func (a suggestion) compare(b suggestion) int {
	return cmp.Or(a.byName-b.byName, a.byPath-b.byPath, strings.Compare(a.path, b.path))
}

// suggest ends a sentence about missing paths with those that resemble them,
// or else with what the root holds. It is empty if the image cannot be listed.
func suggest(ctx context.Context, files view, missing []string) string {
	var best []suggestion
	var top []string
	err := walk(ctx, files, "/", ".", func(rel string, _ inode) bool {
		if rel == "." {
			return true
		}
		if !strings.Contains(rel, "/") {
			top = append(top, "/"+rel)
		}
		if near, ok := resemblance("/"+rel, missing); ok {
			best = append(best, near)
			slices.SortFunc(best, suggestion.compare)
			best = best[:min(len(best), maxSuggestions)]
		}
		return true
	})
	var paths []string
	for _, near := range best {
		paths = append(paths, near.path)
	}
	switch {
	case err != nil || len(top) == 0:
		return ""
	case len(paths) > 0:
		return "; the nearest paths are " + quoted(paths) + ", and list_files shows all"
	case len(top) > maxTopNames:
		return fmt.Sprintf("; it holds %s and %d more, and list_files shows all", quoted(top[:maxTopNames]), len(top)-maxTopNames)
	}
	return "; it holds " + quoted(top) + ", and list_files shows all"
}

func resemblance(p string, missing []string) (best suggestion, found bool) {
	for _, wanted := range missing {
		byName, ok := nameDistance(strings.ToLower(path.Base(p)), strings.ToLower(path.Base(wanted)))
		if !ok {
			continue
		}
		near := suggestion{path: p, byName: byName, byPath: levenshtein.ComputeDistance(p, wanted)}
		if !found || near.compare(best) < 0 {
			best, found = near, true
		}
	}
	return best, found
}

// nameDistance accepts a slip in typing, and a name with more around it, as in tool-linux-amd64.
func nameDistance(name, wanted string) (distance int, near bool) {
	tolerance := (len(wanted) + 2) / 3
	extra := max(len(name)-len(wanted), len(wanted)-len(name))
	switch {
	case len(wanted) >= shortestPart && strings.Contains(name, wanted), len(name) >= shortestPart && strings.HasPrefix(wanted, name):
		return min(extra, tolerance), true
	case extra > tolerance:
		return 0, false
	}
	distance = levenshtein.ComputeDistance(name, wanted)
	return distance, distance <= tolerance
}

func quoted(paths []string) string {
	words := make([]string, len(paths))
	for i, p := range paths {
		words[i] = fmt.Sprintf("%.200q", p)
	}
	return strings.Join(words, ", ")
}
