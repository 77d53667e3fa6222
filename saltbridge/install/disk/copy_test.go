package disk

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"saltbridge/saltbridge/install/fault"
)

func TestLargeFilesAreCopiedWhole(t *testing.T) {
	content := make([]byte, (directWrites+2)*copyChunk+5)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		ctx        context.Context
		have, want int
		err        error
	}{
		"whole chunks":   {t.Context(), copyChunk, copyChunk, nil},
		"and a tail":     {t.Context(), len(content), len(content), nil},
		"a short source": {t.Context(), copyChunk + 5, 2 * copyChunk, fault.Corrupt},
		"a long source":  {t.Context(), copyChunk + 5, copyChunk, fault.Corrupt},
		"canceled":       {canceled, copyChunk, copyChunk, context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			for _, dir := range []string{t.TempDir(), inMemory(t)} {
				var d Writer
				must(t, os.WriteFile(filepath.Join(dir, "source"), content[:c.have], 0o600))
				source, err := os.Open(filepath.Join(dir, "source"))
				must(t, err)
				defer source.Close()
				file, err := d.Create(filepath.Join(dir, "copy"))
				must(t, err)
				defer file.Close()

				var counted atomic.Int64
				err = d.Fill(c.ctx, file, source, &State{Size: int64(c.want)}, func(n int64) { counted.Add(n) })
				got, _ := os.ReadFile(file.Name())
				if !errors.Is(err, c.err) || err == nil && (!bytes.Equal(got, content[:c.want]) || counted.Load() != int64(c.want)) {
					t.Fatalf("in %s: wrote %d bytes and counted %d: %v", dir, len(got), counted.Load(), err)
				}
			}
		})
	}
}

func TestDirectWritesThatFailInPartCountForNothing(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "source"), make([]byte, 2*copyChunk), 0o600))
	source, err := os.Open(filepath.Join(dir, "source"))
	must(t, err)
	defer source.Close()
	file, err := os.Create(filepath.Join(dir, "copy"))
	must(t, err)
	defer file.Close()

	// The last chunk lies past the source's end, as if that had shrunk.
	var counted atomic.Int64
	done := copyDirect(t.Context(), file, source, 3*copyChunk, func(n int64) { counted.Add(n) })
	if done != 0 || counted.Load() != 0 {
		t.Fatalf("came to %d, and counted %d", done, counted.Load())
	}
}

// inMemory returns a directory on tmpfs, if the machine has one.
func inMemory(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "disk-test-")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
