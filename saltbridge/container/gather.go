package container

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"saltbridge/saltbridge/image"
)

const (
	maxGathered = 200_000
	// maxLinkDepth is the kernel's.
	maxLinkDepth = 40
)

// Gathered is a copy of a file or directory of a container.
type Gathered struct {
	// Dir holds the content of each file, under its SHA-256.
	Dir string
	// Root is the path in the container, if the copy was just made.
	Root string
	// Entries follow the rules of image.Tree.
	Entries  []image.Entry
	Warnings []string
}

// Open returns a file's content.
func (g *Gathered) Open(entry image.Entry) (*os.File, error) {
	return os.Open(filepath.Join(g.Dir, entry.SHA256))
}

// visitor is given a path and all below it, parents first. Name, and the
// Linkname of a hard link, are absolute paths in the container.
type visitor func(header *tar.Header, content io.Reader) error

// Gather copies source out of the container into dir, from within Finish. A
// link in source itself is followed, inside the container.
func (r *Runner) Gather(ctx context.Context, source, dir string) (*Gathered, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	var g *gatherer
	err := r.retry(ctx, func() error {
		g = &gatherer{Gathered: Gathered{Dir: dir}, byPath: map[string]image.Entry{}, links: map[string]string{}}
		return r.Engine.walk(ctx, r.Run, source, g.visit)
	})
	if errors.Is(err, fs.ErrNotExist) && g.Root == "" {
		return nil, image.Errorf(image.ErrNoPath, "the container left nothing at %s", source)
	}
	if err == nil && len(g.Entries) == 0 {
		err = errors.New("it is neither a file nor a directory")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s in the container: %w", source, err)
	}
	g.addLinks()
	return &g.Gathered, nil
}

type gatherer struct {
	Gathered
	// byPath has the files and directories, and links the symlinks' targets,
	// both by absolute path.
	byPath    map[string]image.Entry
	links     map[string]string
	linkOrder []string
}

func (g *gatherer) visit(header *tar.Header, content io.Reader) (err error) {
	if g.Root == "" {
		g.Root = header.Name
	}
	if len(g.byPath)+len(g.links)+len(g.Warnings) >= maxGathered {
		return image.Errorf(image.ErrLimit, "it has more than %d entries", maxGathered)
	}
	entry := image.Entry{Type: image.File, Mode: uint32(header.Mode & 0o1777)}
	switch header.Typeflag {
	case tar.TypeDir:
		entry.Type = image.Dir
	case tar.TypeReg:
		entry.SHA256, entry.Size, err = g.keep(content)
	case tar.TypeLink:
		if entry = g.byPath[header.Linkname]; entry.Type != image.File {
			g.Warnings = append(g.Warnings, header.Name+" was left out: it is a hard link to something that is not a file")
			return nil
		}
	case tar.TypeSymlink:
		g.links[header.Name], g.linkOrder = header.Linkname, append(g.linkOrder, header.Name)
		return nil
	default:
		g.Warnings = append(g.Warnings, header.Name+" was left out: it is a device, pipe or socket")
		return nil
	}
	entry.Path = relative(g.Root, header.Name)
	g.byPath[header.Name], g.Entries = entry, append(g.Entries, entry)
	return err
}

func (g *gatherer) keep(content io.Reader) (sum string, size int64, err error) {
	file, err := os.Create(filepath.Join(g.Dir, "incoming"))
	if err != nil {
		return "", 0, err
	}
	hash := sha256.New()
	size, err = io.Copy(io.MultiWriter(file, hash), content)
	if err = errors.Join(err, file.Close()); err != nil {
		return "", 0, err
	}
	sum = hex.EncodeToString(hash.Sum(nil))
	return sum, size, os.Rename(file.Name(), filepath.Join(g.Dir, sum))
}

// addLinks points each link straight at the entry that it leads to. On the host
// any other would lead to files that are not the container's.
func (g *gatherer) addLinks() {
	for _, name := range g.linkOrder {
		target, err := resolveLinks(name, func(name string) (string, error) { return g.links[name], nil })
		if _, ok := g.byPath[target]; err != nil || !ok {
			g.Warnings = append(g.Warnings, fmt.Sprintf("%s was left out: it is a link to %s, which is not collected with it", name, g.links[name]))
			continue
		}
		g.Entries = append(g.Entries, image.Entry{Path: relative(g.Root, name), Type: image.Symlink, Link: relative(path.Dir(name), target)})
	}
}

// relative takes two absolute paths, and so cannot fail.
func relative(base, name string) string {
	name, _ = filepath.Rel(base, name)
	return name
}

// resolveLinks follows each link in an absolute path, as the kernel would with
// the container's root. readLink returns "" for what is not a link.
func resolveLinks(name string, readLink func(name string) (string, error)) (string, error) {
	resolved, followed := "/", 0
	for rest := name; rest != ""; {
		var element string
		element, rest, _ = strings.Cut(rest, "/")
		next := path.Join(resolved, element)
		target, err := readLink(next)
		switch {
		case err != nil:
			return "", err
		case target == "":
			resolved = next
			continue
		case followed == maxLinkDepth:
			return "", errors.New("it has too many levels of links")
		case path.IsAbs(target):
			resolved = "/"
		}
		rest, followed = target+"/"+rest, followed+1
	}
	return resolved, nil
}
