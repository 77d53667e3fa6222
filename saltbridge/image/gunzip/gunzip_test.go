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

	klauspost "github.com/klauspost/compress/gzip"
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

// libraries share their errors for a header and a checksum.
var libraries = map[string]func(io.Reader) (io.Reader, error){
	"Go":        func(source io.Reader) (io.Reader, error) { return gzip.NewReader(source) },
	"klauspost": func(source io.Reader) (io.Reader, error) { return klauspost.NewReader(source) },
}

// checkAgrees allows only that this reader is more lenient about a header.
func checkAgrees(t *testing.T, stream []byte) {
	got, err := io.ReadAll(NewReader(bytes.NewReader(stream)))
	for name, open := range libraries {
		var want []byte
		reader, wantErr := open(bytes.NewReader(stream))
		if wantErr == nil {
			want, wantErr = io.ReadAll(reader)
		}
		shared := min(len(got), len(want))
		sameContent := bytes.Equal(got[:shared], want[:shared])
		if err == nil && wantErr == nil {
			sameContent = bytes.Equal(got, want)
		}
		sameVerdict := (err == nil) == (wantErr == nil) && errors.Is(err, errChecksum) == errors.Is(wantErr, gzip.ErrChecksum)
		if !sameContent || !sameVerdict && !errors.Is(wantErr, gzip.ErrHeader) {
			t.Fatalf("%x: got %d bytes, %v; %s gives %d, %v", stream, len(got), err, name, len(want), wantErr)
		}
	}
}

func TestDamageIsJudgedAsByTheLibraries(t *testing.T) {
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

// FuzzRoundTrip reaches the long streams that changes to compressed bytes only spoil.
func FuzzRoundTrip(f *testing.F) {
	f.Add([]byte("abcabd"), uint16(60000), uint8(5))
	f.Fuzz(func(t *testing.T, piece []byte, repeats uint16, level uint8) {
		content := bytes.Repeat(piece, min(int(repeats), 4*outSize/max(len(piece), 1)))
		var stream bytes.Buffer
		writer, _ := klauspost.NewWriterLevel(&stream, int(level%13)+klauspost.StatelessCompression)
		_, _ = writer.Write(content)
		_ = writer.Close()
		if got, err := io.ReadAll(NewReader(&stream)); err != nil || !bytes.Equal(got, content) {
			t.Fatalf("got %d bytes, %v; want %d", len(got), err, len(content))
		}
	})
}
