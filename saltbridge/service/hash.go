package service

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"saltbridge/saltbridge/systemd"
)

// absent stands for the hash of a path that does not exist.
const absent = "absent"

// hashPath hashes a file's content, or the names and contents of the files
// below a directory.
func hashPath(path string) (string, error) {
	root, err := filepath.EvalSymlinks(path)
	if errors.Is(err, fs.ErrNotExist) {
		return absent, nil
	}
	sum := sha256.New()
	if err == nil {
		err = filepath.WalkDir(root, func(name string, _ fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			// Reading a pipe or a device might never end.
			if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
				return nil
			}
			content, err := hashFile(name)
			fmt.Fprintf(sum, "%s\x00%s", name[len(root):], content)
			return err
		})
	}
	if err != nil {
		return "", fmt.Errorf("cannot hash %s: %w", path, err)
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil)), nil
}

// writtenWithin reports whether a file, or anything in a folder, changed in the time before now.
func writtenWithin(path string, period time.Duration) (written bool) {
	root, _ := filepath.EvalSymlinks(path)
	_ = filepath.WalkDir(root, func(name string, _ fs.DirEntry, _ error) error {
		// Unlike the modification time, this one cannot be copied from another file.
		var stat unix.Stat_t
		if unix.Stat(name, &stat) == nil {
			age := time.Since(time.Unix(stat.Ctim.Unix()))
			written = written || age >= 0 && age < period
		}
		return nil
	})
	return written
}

// hashDefinition leaves it to systemd to complain of a file that cannot be read.
func hashDefinition(s systemd.Status) string {
	if s.File == "" {
		return ""
	}
	sum := sha256.New()
	for _, path := range append([]string{s.File}, s.DropIns...) {
		hash, _ := hashPath(path)
		sum.Write([]byte(hash))
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil))
}

func hashFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return sum.Sum(nil), err
}
