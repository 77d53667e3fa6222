package run

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestALogKeepsItsStartAndEndWithinItsLimit(t *testing.T) {
	for _, size := range []int{0, MinLogLimit, MinLogLimit + 1, 10 * MinLogLimit} {
		stream, path := make([]byte, size), filepath.Join(t.TempDir(), "log")
		_, _ = rand.NewChaCha8([32]byte{}).Read(stream)
		log, err := CreateLog(path, MinLogLimit)
		if err != nil {
			t.Fatal(err)
		}
		for piece := range slices.Chunk(stream, 50_000) {
			_, err := log.Write(piece)
			if info, _ := os.Stat(path); err != nil || info.Size() > MinLogLimit {
				t.Fatalf("%d: the file has %d bytes, %v", size, info.Size(), err)
			}
		}
		if err := log.Close(); err != nil {
			t.Fatal(err)
		}
		saved, _ := os.ReadFile(path)
		start, end, cut := bytes.Cut(saved, fmt.Appendf(nil, gapNote, log.Dropped()))
		switch {
		case cut != (size > MinLogLimit), len(saved) > MinLogLimit, int64(len(saved)) != log.Size():
			t.Errorf("%d: saved %d bytes, with a gap: %v", size, len(saved), cut)
		case !bytes.HasPrefix(stream, start), !bytes.HasSuffix(stream, end), cut && min(len(start), len(end)) < TailSize:
			t.Errorf("%d: the first %d and last %d bytes are not the stream's", size, len(start), len(end))
		case len(start)+int(log.Dropped())+len(end) != size:
			t.Errorf("%d: kept %d and %d bytes, and dropped %d", size, len(start), len(end), log.Dropped())
		}
	}
}

func TestALogCanBeContinued(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	for _, text := range []string{"a", "b"} {
		log, err := AppendLog(path, 0)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = log.Write([]byte(text))
		if err := log.Close(); err != nil {
			t.Fatal(err)
		}
	}
	if saved, err := os.ReadFile(path); string(saved) != "ab" {
		t.Errorf("got %q, %v", saved, err)
	}
}
