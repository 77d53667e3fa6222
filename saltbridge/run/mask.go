package run

import (
	"bytes"
	"io"
	"strings"
)

// Placeholder stands where a secret was.
const Placeholder = "<redacted>"

// Masker hides a set of texts. It is an Aho-Corasick automaton, so its time
// grows with the output alone, however many texts there are. It is safe for
// concurrent use, and a nil Masker hides nothing.
type Masker struct {
	// nodes is a trie, whose root is at 0.
	nodes []node
	// first holds the root's children, which most bytes are looked up in.
	first [256]int32
}

// node stands for the start of one or more texts.
type node struct {
	label          byte
	child, sibling int32
	// fallback is the node of its longest proper suffix.
	fallback int32
	depth    int32
	// match is the length of the longest text that ends here, or 0.
	match int32
}

// NewMasker hides exactly these texts. Secrets.Masker also knows their other spellings.
func NewMasker(texts []string) *Masker {
	total := 0
	for _, text := range texts {
		total += len(text)
	}
	m := &Masker{nodes: make([]node, 1, 1+total)}
	for _, text := range texts {
		m.add(text)
	}
	if len(m.nodes) == 1 {
		return nil
	}
	m.link()
	return m
}

func (m *Masker) add(text string) {
	var at int32
	for _, label := range []byte(text) {
		next := m.child(at, label)
		if next == 0 {
			next = int32(len(m.nodes))
			m.nodes = append(m.nodes, node{label: label, sibling: m.nodes[at].child, depth: m.nodes[at].depth + 1})
			m.nodes[at].child = next
			if at == 0 {
				m.first[label] = next
			}
		}
		at = next
	}
	m.nodes[at].match = m.nodes[at].depth
}

// link sets the fallbacks, breadth first since each is found through a shallower one.
func (m *Masker) link() {
	for queue := []int32{0}; len(queue) > 0; queue = queue[1:] {
		parent := queue[0]
		for at := m.nodes[parent].child; at != 0; at = m.nodes[at].sibling {
			n := &m.nodes[at]
			if parent != 0 {
				n.fallback = m.step(m.nodes[parent].fallback, n.label)
			}
			n.match = max(n.match, m.nodes[n.fallback].match)
			queue = append(queue, at)
		}
	}
}

func (m *Masker) child(parent int32, label byte) int32 {
	if parent == 0 {
		return m.first[label]
	}
	at := m.nodes[parent].child
	for at != 0 && m.nodes[at].label != label {
		at = m.nodes[at].sibling
	}
	return at
}

func (m *Masker) step(at int32, label byte) int32 {
	for {
		if next := m.child(at, label); next != 0 || at == 0 {
			return next
		}
		at = m.nodes[at].fallback
	}
}

// Text returns text with the secrets replaced.
func (m *Masker) Text(text string) string {
	var masked strings.Builder
	writer := m.Writer(&masked)
	// A strings.Builder does not fail.
	_, _ = io.WriteString(writer, text)
	_ = writer.Close()
	return masked.String()
}

// Error returns err with the secrets in its message replaced. errors.Is and
// errors.As still see through it.
func (m *Masker) Error(err error) error {
	if m == nil || err == nil {
		return err
	}
	return maskedError{message: m.Text(err.Error()), cause: err}
}

type maskedError struct {
	message string
	cause   error
}

func (e maskedError) Error() string { return e.message }
func (e maskedError) Unwrap() error { return e.cause }

// Writer returns a writer that passes a stream on to out with the secrets
// replaced, wherever the writes divide it. It holds back what may be the start
// of a secret until Close, which does not close out.
func (m *Masker) Writer(out io.Writer) io.WriteCloser {
	return &maskWriter{masker: m, out: out}
}

// span is a range of offsets in the stream.
type span struct{ start, end int64 }

type maskWriter struct {
	masker *Masker
	out    io.Writer
	at     int32
	// held has the stream from the offset settled on.
	held    bytes.Buffer
	settled int64
	// secret lists the parts of held that are to be replaced, in order. The
	// first may start before settled; its placeholder is then already written.
	secret []span
	ready  bytes.Buffer
}

func (w *maskWriter) Write(data []byte) (int, error) {
	if w.masker == nil {
		return w.out.Write(data)
	}
	end := w.settled + int64(w.held.Len())
	w.held.Write(data)
	for _, label := range data {
		end++
		w.at = w.masker.step(w.at, label)
		if length := w.masker.nodes[w.at].match; length > 0 {
			w.mark(span{start: end - int64(length), end: end})
		}
	}
	if err := w.settle(end - int64(w.masker.nodes[w.at].depth)); err != nil {
		return 0, err
	}
	return len(data), nil
}

// mark joins secrets that overlap, so that no part of either shows.
func (w *maskWriter) mark(found span) {
	for last := len(w.secret) - 1; last >= 0 && w.secret[last].end > found.start; last-- {
		found.start = min(found.start, w.secret[last].start)
		w.secret = w.secret[:last]
	}
	w.secret = append(w.secret, found)
}

// settle passes on the stream up to an offset before which no further secret can start.
func (w *maskWriter) settle(offset int64) error {
	take := func(until int64) []byte {
		data := w.held.Next(int(until - w.settled))
		w.settled = until
		return data
	}
	for len(w.secret) > 0 && w.secret[0].start < offset {
		next := w.secret[0]
		if next.start >= w.settled {
			w.ready.Write(take(next.start))
			w.ready.WriteString(Placeholder)
		}
		take(min(next.end, offset))
		if next.end > offset {
			break
		}
		w.secret = w.secret[1:]
	}
	w.ready.Write(take(offset))
	_, err := w.ready.WriteTo(w.out)
	return err
}

func (w *maskWriter) Close() error {
	w.at = 0
	return w.settle(w.settled + int64(w.held.Len()))
}
