// Package durable stores small versioned records so that a crash leaves
// either the old content or the new.
package durable

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// WriteFile replaces a file, and returns once that is on disk. Its temporary
// file is a sibling whose name starts with a dot.
func WriteFile(path string, content []byte, mode fs.FileMode) error {
	return Write(path, mode, func(file io.Writer) error {
		_, err := file.Write(content)
		return err
	})
}

// Write is WriteFile for content that is made as it is written.
func Write(path string, mode fs.FileMode, write func(io.Writer) error) error {
	dir := filepath.Dir(path)
	if err := MkdirAll(dir); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(path, renameio.WithExistingPermissions(), renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // The failure that left a temporary file is reported.
	if err := write(file); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return Sync(dir)
}

// WriteJSON is WriteFile for a private record, which must have a "format" key.
func WriteJSON(path string, record any) error {
	content, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return WriteFile(path, content, 0o600)
}

// ErrNewerFormat marks a record that a later release wrote.
var ErrNewerFormat = errors.New("it was written by a newer saltbridge; upgrade saltbridge on this host")

// ErrDamaged marks a record that is cut short, or is no such record at all.
var ErrDamaged = errors.New("it is damaged")

// CheckFormat refuses what a later release has stored. what names it for the error.
func CheckFormat(what string, format, newest int) error {
	if format > newest {
		return fmt.Errorf("cannot read %s, of format %d: %w", what, format, ErrNewerFormat)
	}
	return nil
}

// ReadJSON reads a record whose "format" is at most newest.
func ReadJSON(path string, newest int, record any) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return DecodeJSON(path, content, newest, record)
}

// DecodeJSON is ReadJSON for a record that is not in a file of its own.
func DecodeJSON(what string, content []byte, newest int, record any) error {
	var header struct{ Format int }
	_ = json.Unmarshal(content, &header) // The second reading reports the damage.
	if err := CheckFormat(what, header.Format, newest); err != nil {
		return err
	}
	if err := json.Unmarshal(content, record); err != nil {
		return fmt.Errorf("cannot read %s: %w: %w", what, ErrDamaged, err)
	}
	return nil
}

// Remove deletes a file, durably. A missing one is no error.
func Remove(path string) error {
	err := os.Remove(path)
	if err == nil {
		err = Sync(filepath.Dir(path))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// MkdirAll makes a private directory and its parents, durably.
func MkdirAll(dir string) error {
	err := os.Mkdir(dir, 0o700)
	if errors.Is(err, fs.ErrNotExist) {
		if err = MkdirAll(filepath.Dir(dir)); err == nil {
			err = os.Mkdir(dir, 0o700)
		}
	}
	switch {
	case errors.Is(err, fs.ErrExist):
		return nil
	case err != nil:
		return err
	}
	return Sync(filepath.Dir(dir))
}

// Sync puts a file's content, or a directory's entries, on disk.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
