package cache

import (
	"bufio"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/gzip"

	"saltbridge/saltbridge/durable"
)

// Key makes a file name from anything that %q prints unambiguously.
func Key(parts ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// Publish durably moves a temporary file to path, and closes it.
func Publish(file *os.File, path string) error {
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(path))
}

// WriteFile replaces a file durably. A crash leaves nothing that Prepare does not clear.
func (c *Cache) WriteFile(path string, data []byte) error {
	lease := c.NewLease()
	// Release could call Recover, which may need a lock that the caller holds.
	defer lease.close()
	file, err := lease.CreateTemp()
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Write(data); err != nil {
		return err
	}
	return Publish(file, path)
}

// RecordWriter writes what was derived from layers: gob values,
// since file names need not be UTF-8, inside gzip, for its checksum.
type recordWriter struct {
	*gob.Encoder
	file   *os.File
	buffer *bufio.Writer
	zipper *gzip.Writer
}

// NewRecord starts a record, which the caller closes.
func (l *Lease) NewRecord() (*recordWriter, error) {
	file, err := l.CreateTemp()
	if err != nil {
		return nil, err
	}
	buffer := bufio.NewWriterSize(file, 64<<10)
	zipper, err := gzip.NewWriterLevel(buffer, gzip.BestSpeed)
	return &recordWriter{gob.NewEncoder(zipper), file, buffer, zipper}, err
}

// Close gives up a record that was not published.
func (w *recordWriter) Close() error { return w.file.Close() }

// Publish durably moves the record to path.
func (w *recordWriter) Publish(path string) error {
	if err := errors.Join(w.zipper.Close(), w.buffer.Flush()); err != nil {
		return err
	}
	return Publish(w.file, path)
}

// WriteRecord writes a record of one value.
func (l *Lease) WriteRecord(path string, value any) error {
	record, err := l.NewRecord()
	if err != nil {
		return err
	}
	defer record.Close()
	if err := record.Encode(value); err != nil {
		return err
	}
	return record.Publish(path)
}

// ReadRecords visits each value. It is false for a record that is missing or
// damaged, which can be derived again; what was visited must then be dropped.
func ReadRecords[T any](path string, visit func(*T) error) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	unzipper, err := gzip.NewReader(file)
	if err != nil {
		return false
	}
	decoder := gob.NewDecoder(unzipper)
	for {
		var value T
		if err := decoder.Decode(&value); err != nil {
			return errors.Is(err, io.EOF)
		}
		if visit(&value) != nil {
			return false
		}
	}
}

// ReadRecord returns a record's only value, or nil.
func ReadRecord[T any](path string) *T {
	var found *T
	if !ReadRecords(path, func(value *T) error { found = value; return nil }) {
		return nil
	}
	return found
}
