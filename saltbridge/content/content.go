// Package content tells whether a file or a folder has changed, by its hash and its times.
package content

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// Absent stands for the hash of a path that does not exist.
const Absent = "absent"

// Hash covers a file's content, or the names and contents of the files below a
// folder. Ledgers store it, so the way it is computed is a stored format.
func Hash(path string) (string, error) {
	root, err := filepath.EvalSymlinks(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Absent, nil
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
			hash, err := HashFile(name)
			fmt.Fprintf(sum, "%s\x00%s", name[len(root):], hash)
			return err
		})
	}
	if err != nil {
		return "", fmt.Errorf("cannot hash %s: %w", path, err)
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil)), nil
}

// HashFile returns the SHA-256 of one file.
func HashFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return sum.Sum(nil), err
}

// ChangeTime is the inode's, of a link and of its target, and zero for a path that
// does not exist. Unlike the modification time, a copy or a rename cannot carry it over.
func ChangeTime(path string) (latest time.Time) {
	for _, stat := range []func(string) (fs.FileInfo, error){os.Lstat, os.Stat} {
		if info, err := stat(path); err == nil {
			if changed := time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix()); changed.After(latest) {
				latest = changed
			}
		}
	}
	return latest
}

// ChangeTimes lists that of the path, and of everything below it.
func ChangeTimes(path string) []time.Time {
	times := []time.Time{ChangeTime(path)}
	root, _ := filepath.EvalSymlinks(path)
	_ = filepath.WalkDir(root, func(name string, _ fs.DirEntry, _ error) error {
		times = append(times, ChangeTime(name))
		return nil
	})
	return times
}
