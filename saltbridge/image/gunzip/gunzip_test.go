package gunzip

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func compress(content []byte, level int, header gzip.Header) []byte {
	var stream bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&stream, level)
	writer.Header = header
	_, _ = writer.Write(content)
	_ = writer.Close()
	return stream.Bytes()
}

// sample has matches of every length and distance, and bytes so unevenly
// common that the rarest get the longest codes.
func sample(random *rand.Rand, size int) []byte {
	content := make([]byte, 1, size+1000)
	for len(content) < size {
		if random.IntN(3) == 0 {
			distance := 1 + random.IntN(min(len(content), 1<<random.IntN(16)))
			for range 3 + random.IntN(1<<random.IntN(10)) {
				content = append(content, content[len(content)-distance])
			}
		}
		for range random.IntN(20) {
			content = append(content, byte(4*bits.TrailingZeros64(random.Uint64())+random.IntN(4)))
		}
	}
	return content[:size]
}

var levels = []int{gzip.NoCompression, gzip.HuffmanOnly, gzip.BestSpeed, gzip.DefaultCompression}

func TestReadsWhatGzipWrites(t *testing.T) {
	for seed, size := range []int{0, 1, 40, 3000, window, outSize - 2*maxMatch, outSize, 3 * outSize} {
		content := sample(rand.New(rand.NewPCG(uint64(seed), 0)), size)
		for _, level := range levels {
			stream := compress(content, level, gzip.Header{})
			for _, source := range []io.Reader{bytes.NewReader(stream), iotest.DataErrReader(bytes.NewReader(stream))} {
				if got, err := io.ReadAll(NewReader(source)); err != nil || !bytes.Equal(got, content) {
					t.Fatalf("%d bytes at level %d: got %d, %v", size, level, len(got), err)
				}
			}
		}
	}
}

func TestMembersAndLongHeaders(t *testing.T) {
	header := gzip.Header{Name: strings.Repeat("n", inSize), Comment: "c", Extra: make([]byte, 65535)}
	stream := slices.Concat(compress([]byte("one"), 6, header), compress(nil, 6, gzip.Header{}), compress([]byte("two"), 0, header))
	if err := iotest.TestReader(NewReader(iotest.OneByteReader(bytes.NewReader(stream))), []byte("onetwo")); err != nil {
		t.Fatal(err)
	}
}

func smallStreams() (streams [][]byte) {
	for _, level := range levels {
		streams = append(streams, compress(sample(rand.New(rand.NewPCG(1, 1)), 600), level, gzip.Header{Name: "n"}))
	}
	return append(streams, compress([]byte("fixed codes, fixed codes"), 6, gzip.Header{}))
}

func TestAStreamThatEndsEarlyGivesTheReason(t *testing.T) {
	broken := errors.New("connection reset")
	for _, stream := range smallStreams() {
		for size := range len(stream) {
			if _, err := io.Copy(io.Discard, NewReader(bytes.NewReader(stream[:size]))); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Fatalf("cut to %d of %d bytes: %v", size, len(stream), err)
			}
			source := io.MultiReader(bytes.NewReader(stream[:size+1]), iotest.ErrReader(broken))
			if _, err := io.Copy(io.Discard, NewReader(source)); !errors.Is(err, broken) {
				t.Fatalf("broken after %d of %d bytes: %v", size+1, len(stream), err)
			}
		}
	}
}

// checkAgrees allows only that this reader is more lenient about a header.
func checkAgrees(t *testing.T, stream []byte) {
	got, err := io.ReadAll(NewReader(bytes.NewReader(stream)))
	var want []byte
	standard, wantErr := gzip.NewReader(bytes.NewReader(stream))
	if wantErr == nil {
		want, wantErr = io.ReadAll(standard)
	}
	shared := min(len(got), len(want))
	if !bytes.Equal(got[:shared], want[:shared]) || err == nil && wantErr == nil && len(got) != len(want) ||
		(err == nil) != (wantErr == nil) && !errors.Is(wantErr, gzip.ErrHeader) ||
		errors.Is(err, errChecksum) != errors.Is(wantErr, gzip.ErrChecksum) && !errors.Is(wantErr, gzip.ErrHeader) {
		t.Fatalf("%x: got %d bytes, %v; want %d, %v", stream, len(got), err, len(want), wantErr)
	}
}

func TestDamageIsJudgedAsByTheStandardLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for _, stream := range smallStreams() {
		for i := range stream {
			damaged := slices.Clone(stream)
			damaged[i] ^= 1 << random.IntN(8)
			checkAgrees(t, damaged)
		}
		checkAgrees(t, append(stream, "trailing rubbish"...))
	}
}

func FuzzReader(f *testing.F) {
	for _, stream := range smallStreams() {
		f.Add(stream)
	}
	f.Fuzz(checkAgrees)
}
