// Package manifest reads Kubernetes objects from files as people save them. Its
// errors give the file and the line, and quote no value.
package manifest

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/scalar"
)

// File is the text of one manifest, under the name that errors give it.
type File struct{ Name, Text string }

// Files gathers manifests up to the limit of their size.
type Files struct {
	List []File
	size int
}

// Add reads one manifest.
func (f *Files) Add(name string, content io.Reader) error {
	text, err := io.ReadAll(io.LimitReader(content, int64(scalar.MaxStreamSize-f.size+1)))
	if err != nil {
		return err
	}
	if f.size += len(text); f.size > scalar.MaxStreamSize {
		return fmt.Errorf("with %s, the manifests are %w of %d MiB; split them into several sets", name, scalar.ErrLimit, scalar.MaxStreamSize>>20)
	}
	f.List = append(f.List, File{Name: name, Text: string(text)})
	return nil
}

// AddPath reads a file, or the manifests in a folder and below it. It follows links.
func (f *Files) AddPath(path string) error {
	before := len(f.List)
	if err := f.addPath(path, nil); err != nil {
		return fmt.Errorf("cannot read the manifests: %w", err)
	}
	if len(f.List) == before {
		return emptyFolder(path)
	}
	return nil
}

// emptyFolder is the error for a folder that was named, and holds no manifest.
func emptyFolder(name string) error {
	return fmt.Errorf("%w: the folder %s has no .yaml, .yml or .json file", ErrEmpty, name)
}

func (f *Files) addPath(path string, parents []os.FileInfo) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return f.addFolder(path, info, parents)
	case len(parents) > 0 && !isManifest(filepath.Base(path)):
		return nil
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is neither a file nor a folder", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return f.Add(path, file)
}

func (f *Files) addFolder(path string, info os.FileInfo, parents []os.FileInfo) error {
	if slices.ContainsFunc(parents, func(parent os.FileInfo) bool { return os.SameFile(parent, info) }) {
		return nil // a link back to a folder that is being read
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if isHidden(entry.Name()) {
			continue
		}
		if err := f.addPath(filepath.Join(path, entry.Name()), append(parents, info)); err != nil {
			return err
		}
	}
	return nil
}

// isManifest says whether a file counts that is found at this path below a folder.
func isManifest(relative string) bool {
	extension := strings.ToLower(filepath.Ext(relative))
	return slices.Contains([]string{".yaml", ".yml", ".json"}, extension) &&
		!slices.ContainsFunc(strings.Split(relative, "/"), isHidden)
}

func isHidden(name string) bool { return strings.HasPrefix(name, ".") }
