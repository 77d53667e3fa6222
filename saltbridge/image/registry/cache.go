package registry

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/go-digest"
)

// The cache holds the manifests of several hundred images.
const (
	maxKeptManifests = 1000
	maxKeptBytes     = 32 << 20
)

// Manifests finds indexes, manifests and configurations on this host. Docker
// Hub counts each manifest that it sends as a pull, and limits pulls.
//
// A file is named by its digest, and is checked on reading. So it needs no
// version, lock or sync, and any failure only costs a request.
type Manifests struct {
	// Dir keeps what registries have sent. When it is empty nothing is kept.
	Dir string
	// Elsewhere, if set, looks in a runtime. It returns nil for what is not there.
	Elsewhere func(context.Context, digest.Digest) []byte
}

// Find returns nil for what the host lacks.
func (m Manifests) Find(ctx context.Context, wanted digest.Digest) []byte {
	if wanted.Validate() != nil {
		return nil
	}
	matches := func(data []byte) bool { return wanted.Algorithm().FromBytes(data) == wanted }
	if m.Dir != "" {
		if data, err := os.ReadFile(m.path(wanted)); err == nil && matches(data) {
			return data
		}
	}
	if m.Elsewhere != nil {
		if data := m.Elsewhere(ctx, wanted); matches(data) {
			return data
		}
	}
	return nil
}

// Keep stores a document under its digest.
func (m Manifests) Keep(name digest.Digest, data []byte) {
	if m.Dir == "" {
		return
	}
	// The state folder is not made here: it has an owner and a mode of its own.
	_ = os.Mkdir(m.Dir, 0o700)
	if os.WriteFile(m.path(name), data, 0o600) == nil {
		m.trim()
	}
}

// trim removes the oldest files that are past the limits.
func (m Manifests) trim() {
	entries, _ := os.ReadDir(m.Dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var size int64
	for i, file := range files {
		if size += file.Size(); i >= maxKeptManifests || size > maxKeptBytes {
			_ = os.Remove(filepath.Join(m.Dir, file.Name()))
		}
	}
}

func (m Manifests) path(name digest.Digest) string {
	return filepath.Join(m.Dir, name.Algorithm().String()+"-"+name.Encoded())
}
