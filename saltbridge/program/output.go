package program

import "bytes"

// tail keeps the end of what is written to it, where a verdict is.
type tail struct {
	limit int
	kept  []byte
	cut   bool
	// written, if set, is shown what is kept, after each write.
	written func([]byte)
}

func (t *tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p...)
	if excess := len(t.kept) - t.limit; excess > 0 {
		t.kept, t.cut = t.kept[excess:], true
	}
	if t.written != nil {
		t.written(t.kept)
	}
	return len(p), nil
}

func (t *tail) String() string {
	text := t.kept
	if t.cut {
		// Half a line could hold half a password, which no mask would know.
		_, rest, _ := bytes.Cut(text, []byte("\n"))
		text = append([]byte("[earlier output dropped]\n"), rest...)
	}
	return string(bytes.ToValidUTF8(text, []byte("\uFFFD")))
}

// bounded keeps all that is written to it, up to a limit.
type bounded struct {
	limit    int
	kept     []byte
	overflow func()
}

func (b *bounded) Write(p []byte) (int, error) {
	if len(b.kept)+len(p) > b.limit {
		b.overflow()
	} else {
		b.kept = append(b.kept, p...)
	}
	return len(p), nil
}
