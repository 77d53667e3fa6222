package staticpod

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/scalar"
)

// ErrConflict says that another file, or another program, has a say in the pod.
var ErrConflict = errors.New("the pod's manifest is in doubt")

// Locate returns the file for a name such as "etcd", "etcd.yaml" or a whole path.
func Locate(folder, name string) string {
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	path := filepath.Join(folder, name)
	extensions := []string{".yaml", ".yml", ".json", ".manifest"}
	for _, extension := range extensions {
		if strings.HasSuffix(name, extension) {
			return path
		}
	}
	for _, extension := range append(extensions, "") {
		if info, err := os.Stat(path + extension); err == nil && !info.IsDir() {
			return path + extension
		}
	}
	return path + extensions[0]
}

// ReadFile reads a manifest from a file.
func ReadFile(path string) (*Manifest, error) {
	content, err := readContent(path)
	if err != nil {
		return nil, err
	}
	return parseContent(path, content)
}

func readContent(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > scalar.MaxYAMLSize {
		return nil, fmt.Errorf("%w %s: it is not a regular file of at most %d KiB", ErrInvalid, path, scalar.MaxYAMLSize>>10)
	}
	return os.ReadFile(path)
}

func parseContent(path string, content []byte) (*Manifest, error) {
	m, err := Parse(string(content))
	if err != nil {
		return nil, fmt.Errorf("%w %s: %w", ErrInvalid, path, err)
	}
	return m, nil
}

// neighbours returns the other pods of the folder, and refuses a second file
// for this one. The kubelet reads every name that does not start with a dot,
// so a backup may win.
func neighbours(path string, own podName) ([]podName, error) {
	entries, err := os.ReadDir(filepath.Dir(path))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var names []podName
	for _, entry := range entries {
		other := filepath.Join(filepath.Dir(path), entry.Name())
		if other == path || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		m, err := ReadFile(other)
		if err != nil {
			continue // The kubelet passes over it too.
		}
		if m.name() == own {
			return nil, fmt.Errorf("%w: %s defines %s too, and the kubelet may run either; move it out of that folder", ErrConflict, other, own)
		}
		names = append(names, m.name())
	}
	return names, nil
}

// previousPath holds the old manifest during a change. The kubelet ignores it,
// and one rename puts it back as it was, even on a full disk.
func previousPath(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".previous")
}

// replaceFile writes content in place of expected, which is nil for no file.
func replaceFile(path string, expected, content []byte) error {
	present, err := readContent(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !bytes.Equal(present, expected) {
		return fmt.Errorf("%w: something else changed %s meanwhile; call again", ErrConflict, path)
	}
	if err := durable.Remove(previousPath(path)); err != nil {
		return err
	}
	mode := fs.FileMode(0o600)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
		if err := os.Link(path, previousPath(path)); err != nil {
			return err
		}
	}
	if err := durable.WriteFile(path, content, mode); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

// restoreFile undoes replaceFile.
func restoreFile(path string, created bool) error {
	if created {
		return durable.Remove(path)
	}
	if err := os.Rename(previousPath(path), path); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(path))
}
