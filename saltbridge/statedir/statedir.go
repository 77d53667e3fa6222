// Package statedir opens the folder that a daemon and --local calls share.
package statedir

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/filelock"
)

// Dir is an open state folder.
type Dir struct {
	Path   string `json:"-"`
	Format int    `json:"format"`
	// ID tells this folder's containers and pods from those of any other.
	ID string `json:"id"`
	// Key makes stored fingerprints useless for guessing the secrets in them.
	Key []byte `json:"key"`
}

// Open makes the folder and its identity if they are missing.
func Open(path string) (*Dir, error) {
	dir, err := open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot open the state folder: %w", err)
	}
	return dir, nil
}

func open(path string) (*Dir, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	if err := durable.MkdirAll(path); err != nil {
		return nil, err
	}
	// Two first starts must agree on one identity.
	folder, err := filelock.Whole(context.Background(), path)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	info, err := folder.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.IsDir():
		return nil, fmt.Errorf("%s is not a directory", path)
	case info.Mode()&fs.ModeSticky != 0, info.Mode().Perm() != 0o700 && servesOthers(path):
		return nil, fmt.Errorf("%s is a shared directory; name one that saltbridge may keep to itself", path)
	case info.Mode().Perm() != 0o700:
		if err := folder.Chmod(0o700); err != nil {
			return nil, err
		}
	}
	return identify(path)
}

// servesOthers tells a slip such as /var/lib, which must not be made private,
// from a folder that was prepared for saltbridge.
func servesOthers(path string) bool {
	entries, _ := os.ReadDir(path) // it has just been opened
	return !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == identityFile }) &&
		slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.IsDir() && entry.Name() != "lost+found" })
}
