package run

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"
)

// TailSize is how many bytes from the end of a log are held in memory.
const TailSize = 64 << 10

// Output is one stream of a run: its file, and its end.
type Output struct {
	File string
	Size int64
	// Tail is valid UTF-8; other bytes are replaced.
	Tail string
}

// Truncated reports whether the file holds more than the tail.
func (o Output) Truncated() bool { return o.Size > TailSize }

// LastLines returns at most n lines, and at most 4 KiB, from the end: enough
// for a comment.
func (o Output) LastLines(n int) string {
	text := strings.TrimRight(o.Tail, "\r\n")
	lines := strings.Split(fromRuneStart(text[max(0, len(text)-4096):]), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}

// ReadOutput reads the end of a saved log.
func ReadOutput(path string) (Output, error) {
	file, err := os.Open(path)
	if err != nil {
		return Output{}, fmt.Errorf("cannot read the log: %w", err)
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	tail := make([]byte, min(size, TailSize))
	if err == nil {
		_, err = file.ReadAt(tail, size-int64(len(tail)))
	}
	if err != nil {
		return Output{}, fmt.Errorf("cannot read the log: %w", err)
	}
	output := Output{File: path, Size: size, Tail: string(tail)}
	if output.Truncated() {
		output.Tail = fromRuneStart(output.Tail)
	}
	output.Tail = strings.ToValidUTF8(output.Tail, string(utf8.RuneError))
	return output, nil
}

// fromRuneStart drops the rest of a character that a cut went through.
func fromRuneStart(text string) string {
	for i := 1; i < utf8.UTFMax && text != "" && !utf8.RuneStart(text[0]); i++ {
		text = text[1:]
	}
	return text
}
