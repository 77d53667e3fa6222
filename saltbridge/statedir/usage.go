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

// Plus adds another usage.
func (u Usage) Plus(other Usage) Usage {
	return Usage{Bytes: u.Bytes + other.Bytes, Files: u.Files + other.Files}
}

// Minus takes a part away, which may have grown since the whole was measured.
func (u Usage) Minus(part Usage) Usage {
	return Usage{Bytes: max(0, u.Bytes-part.Bytes), Files: max(0, u.Files-part.Files)}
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
