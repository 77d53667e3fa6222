package statedir

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	// usePrecision spares most calls that only read a record the write.
	usePrecision = 24 * time.Hour
	// sparedFor keeps a busy host from dropping what its states still use.
	sparedFor = 90 * 24 * time.Hour
)

// NoteUse keeps a record, if there is one, from DropUnused.
func NoteUse(path string) {
	if info, err := os.Lstat(path); err == nil && time.Since(info.ModTime()) > usePrecision {
		_ = os.Chtimes(path, time.Time{}, time.Now()) // a read-only folder drops nothing either
	}
}

// DropUnused bounds a folder of records. Beyond the number that were used last,
// it removes those that have long been unused. The next call removes what this one cannot.
func DropUnused(dir string, keep int) {
	entries, _ := os.ReadDir(dir)
	if len(entries) <= keep {
		return
	}
	var records []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			records = append(records, info)
		}
	}
	slices.SortFunc(records, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, record := range records[min(keep, len(records)):] {
		if time.Since(record.ModTime()) > sparedFor {
			_ = os.RemoveAll(filepath.Join(dir, record.Name()))
		}
	}
}
