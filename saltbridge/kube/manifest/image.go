package manifest

import (
	"context"
	"fmt"
	"path"
	"strings"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/store"
)

// mostLinks ends a loop of links.
const mostLinks = 40

// AddFromImage is AddPath for a path in an image.
func (f *Files) AddFromImage(ctx context.Context, from *store.Image, source string) error {
	tree, err := from.Select(ctx, image.Selection{Sources: []string{source}})
	if err != nil {
		return err
	}
	defer tree.Close()
	// To go on without a file could prune its objects.
	if len(tree.Warnings) > 0 {
		return fmt.Errorf("cannot read all of %s in %s: %s", source, from.Reference, strings.Join(tree.Warnings, "; "))
	}
	if err := tree.Fetch(ctx); err != nil {
		return err
	}
	byPath := map[string]image.Entry{}
	for _, entry := range tree.Entries {
		byPath[entry.Path] = entry
	}
	before := len(f.List)
	for _, entry := range tree.Entries {
		if entry.Type == image.Dir || tree.IsDir() && !isManifest(entry.Path) {
			continue
		}
		name := path.Join(tree.Source, entry.Path) + " in " + from.Reference.String()
		for links := 0; entry.Type == image.Symlink && links < mostLinks; links++ {
			entry = byPath[path.Join(path.Dir(entry.Path), entry.Link)]
		}
		if err := f.addEntry(ctx, name, tree, entry); err != nil {
			return err
		}
	}
	if len(f.List) == before {
		return emptyFolder(tree.Source + " in " + from.Reference.String())
	}
	return nil
}

func (f *Files) addEntry(ctx context.Context, name string, tree *store.Tree, entry image.Entry) error {
	if entry.Type != image.File {
		return fmt.Errorf("cannot read %s: it is a link that leads to no file", name)
	}
	content, err := tree.Open(ctx, entry)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	return f.Add(name, content)
}
