package layers

import (
	"path"
	"slices"
	"strings"

	"saltbridge/saltbridge/image"
)

// wants guesses which files of a layer will be selected, so that the pass that
// lists a layer also keeps them. A wrong guess costs a second pass over the
// cached layer or an unused file in the cache, never a wrong result. The keys
// are paths in the image.
type wants map[string][]want

// want says that a path would be installed at rel under a selection. Without a
// selection, only a file at that very path is wanted.
type want struct {
	selection *image.Selection
	rel       string
}

// These keep guessing cheap in a directory of many links, and where many links
// lead to one directory.
const (
	maxWants        = 256
	maxWantsPerPath = 16
)

func (w wants) add(p string, wanted want) {
	p = path.Clean(p)
	if len(w[p]) >= maxWantsPerPath || slices.Contains(w[p], wanted) {
		return
	}
	if len(w) < maxWants || wanted.selection != nil && len(w) < 2*maxWants {
		w[p] = append(w[p], wanted)
	}
}

func (w wants) addSelection(selection image.Selection) {
	if selection.Whole {
		w.add("/", want{&selection, "."})
	}
	for _, source := range selection.Sources {
		w.add(source, want{&selection, "."})
	}
}

func (w wants) hasFile(p string) bool {
	for root := p; ; root = parentOf(root) {
		for _, wanted := range w[root] {
			if root == p {
				return true
			}
			if wanted.selection == nil {
				continue
			}
			rel := path.Join(wanted.rel, p[len(root):])
			if wanted.selection.Includes(rel) && !wanted.selection.Excludes(rel) {
				return true
			}
		}
		if root == "/" {
			return false
		}
	}
}

// followLink extends the wants through a symlink.
func (w wants) followLink(link, target string) {
	if !path.IsAbs(target) {
		target = path.Join(parentOf(link), target)
	}
	moved := wants{}
	for p, wanted := range w {
		if within(p, link) {
			moved[path.Join(target, p[len(link):])] = wanted
		}
	}
	if w.hasFile(link) {
		w.add(target, want{})
	}
	for p, all := range moved {
		for _, wanted := range all {
			w.add(p, wanted)
		}
	}
}

// parentOf is path.Dir for a path that is absolute and clean.
func parentOf(p string) string { return p[:max(strings.LastIndexByte(p, '/'), 1)] }

// within reports whether p is dir or lies below it.
func within(p, dir string) bool {
	return dir == "/" || strings.HasPrefix(p, dir) && (len(p) == len(dir) || p[len(dir)] == '/')
}
