package program

import "bytes"

const maxOutput = 256 << 10

// tail keeps the end of what is written to it, where a verdict is.
type tail struct {
	kept []byte
	cut  bool
	// written is shown what is kept, after each write.
	written func([]byte)
}

func (t *tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p...)
	if excess := len(t.kept) - maxOutput; excess > 0 {
		t.kept, t.cut = t.kept[excess:], true
	}
	t.written(t.kept)
	return len(p), nil
}

func (t *tail) String() string {
	text := t.kept
	if t.cut {
		// Half a line could hold half a password, which no scrubber would know.
		_, rest, _ := bytes.Cut(text, []byte("\n"))
		text = append([]byte("[earlier output dropped]\n"), rest...)
	}
	return string(bytes.ToValidUTF8(text, []byte("\uFFFD")))
}
