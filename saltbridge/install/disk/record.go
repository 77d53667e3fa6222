package disk

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/install/fault"
)

// format is the version of every record in the installer's folder.
const format = 1

// Versioned begins every record.
type Versioned struct {
	Format int `json:"format"`
}

func (v *Versioned) version() *int { return &v.Format }

type record interface{ version() *int }

// WriteRecord makes a new file, and leaves the sync to the caller.
func (d *Writer) WriteRecord(path string, value record) error {
	file, err := d.Create(path)
	if err != nil {
		return err
	}
	*value.version() = format
	err = d.do("write", path, func() error {
		return json.NewEncoder(file).Encode(value)
	})
	return errors.Join(err, file.Close())
}

// WriteList is WriteRecord for a record that is one long list. It encodes an item at a time.
func WriteList[T any](d *Writer, path, name string, items []T) error {
	file, err := d.Create(path)
	if err != nil {
		return err
	}
	err = d.do("write", path, func() error {
		out := bufio.NewWriterSize(file, bufferSize) // it remembers an error until Flush
		encoder := json.NewEncoder(out)
		fmt.Fprintf(out, `{"format":%d,%q:[`, format, name)
		for i := range items {
			if i > 0 {
				_ = out.WriteByte(',')
			}
			if err := encoder.Encode(&items[i]); err != nil {
				return err
			}
		}
		_, _ = out.WriteString("]}\n")
		return out.Flush()
	})
	return errors.Join(err, file.Close())
}

// RewriteRecord replaces a file, durably.
func (d *Writer) RewriteRecord(path string, value record) error {
	next := path + ".new"
	if err := d.Remove(next); err != nil {
		return err
	}
	if err := d.WriteRecord(next, value); err != nil {
		return err
	}
	if err := d.Sync(next); err != nil {
		return err
	}
	if err := d.Replace(next, path); err != nil {
		return err
	}
	return d.Sync(filepath.Dir(path))
}

// ReadRecord reports whether the file exists. A damaged one is fault.Corrupt.
func ReadRecord(path string, value record) (bool, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, PathError("read", path, err)
	}
	err = json.Unmarshal(text, value)
	found := *value.version()
	switch newer := durable.CheckFormat(path, found, format); {
	case newer != nil:
		return false, fault.Refused.Errorf("%w", newer)
	case err != nil:
		return false, fault.Corrupt.Errorf("cannot read %s: %w", path, err)
	case found < 1:
		return false, fault.Corrupt.Errorf("cannot read %s: it names no format", path)
	}
	return true, nil
}
