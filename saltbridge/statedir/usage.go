package statedir

import (
	"io/fs"
	"path/filepath"
)

// Usage counts regular files and their sizes.
type Usage struct {
	Bytes int64 `json:"bytes"`
	Files int   `json:"files"`
}

// Measure counts what lies at and below the paths. Other calls add and remove
// files meanwhile, so what cannot be read counts as gone.
func Measure(paths ...string) (usage Usage) {
	for _, path := range paths {
		_ = filepath.WalkDir(path, func(_ string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				if info, err := entry.Info(); err == nil {
					usage.Bytes, usage.Files = usage.Bytes+info.Size(), usage.Files+1
				}
			}
			return nil
		})
	}
	return usage
}
