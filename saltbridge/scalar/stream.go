package scalar

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"gopkg.in/yaml.v3"
)

// The limits of streams, which hold far more than an argument does.
const (
	// MaxStreamSize is the most text of all the streams that one reader reads.
	MaxStreamSize = 32 << 20
	// MaxStreamDocumentSize bounds the parser's memory, since it holds one document at a time.
	MaxStreamDocumentSize = 4 << 20
	// MaxStreamValues is the most values of those streams, with their aliases expanded.
	MaxStreamValues = 2_000_000
	// MaxStreamDepth leaves room for schemas, which take two levels for each that they describe.
	MaxStreamDepth = 200
)

// StreamDocument is one document of a stream.
type StreamDocument struct {
	// Value is as YAML.Value returns it.
	Value any
	// YAML tells the lines of its parts.
	*YAML
	// Start is its first line.
	Start int
}

// StreamReader reads texts of many documents as Kubernetes' tools do, for which
// an unquoted yes or off is a boolean. Its limits cover all that it has read.
// As with YAML, no error quotes the text.
type StreamReader struct {
	builder valueBuilder
	size    int
}

// NewStreamReader returns a reader that has read nothing.
func NewStreamReader() *StreamReader {
	limits := valueLimits{depth: MaxStreamDepth, values: MaxStreamValues, size: MaxStreamSize}
	return &StreamReader{builder: valueBuilder{limits: limits, oldBooleans: true}}
}

// Read calls visit for each document that is not empty. The text is YAML, or
// any number of JSON values.
func (r *StreamReader) Read(text string, visit func(StreamDocument) error) error {
	if r.size += len(text); r.size > MaxStreamSize {
		return fmt.Errorf("the text is %w of %d MiB in all", ErrLimit, MaxStreamSize>>20)
	}
	// Files that were joined keep their byte-order marks.
	text = strings.ReplaceAll(Text(text), "\n\ufeff", "\n")
	parts := jsonValues(text)
	if parts == nil {
		parts = []string{text}
	}
	linesBefore := 0
	for _, part := range parts {
		if err := r.readPart(jsonAsYAML(part), linesBefore, visit); err != nil {
			return err
		}
		linesBefore += strings.Count(part, "\n")
	}
	return nil
}

func (r *StreamReader) readPart(text string, linesBefore int, visit func(StreamDocument) error) error {
	source := strings.NewReader(text)
	limited := &io.LimitedReader{R: source}
	parser := yaml.NewDecoder(limited)
	for {
		limited.N = MaxStreamDocumentSize
		start := len(text) - source.Len()
		var document yaml.Node
		err := parser.Decode(&document)
		switch {
		case limited.N == 0 && source.Len() > 0:
			line := linesBefore + 1 + strings.Count(text[:start], "\n")
			return fmt.Errorf("near line %d: a document is %w of %d MiB; split it", line, ErrLimit, MaxStreamDocumentSize>>20)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return errors.New(syntaxFault(err))
		}
		root := document.Content[0]
		shiftLines(root, linesBefore)
		value, err := r.builder.value(root, 1)
		if err == nil && value != nil {
			err = visit(StreamDocument{Value: value, YAML: &YAML{root}, Start: root.Line})
		}
		if err != nil {
			return err
		}
	}
}

// jsonValues cuts text after each JSON value. It returns nil for other text.
func jsonValues(text string) []string {
	var parts []string
	decoder := json.NewDecoder(strings.NewReader(text))
	for start := int64(0); ; start = decoder.InputOffset() {
		err := decoder.Decode(new(json.RawMessage))
		if errors.Is(err, io.EOF) {
			return parts
		}
		if err != nil {
			return nil
		}
		parts = append(parts, text[start:decoder.InputOffset()])
	}
}

func shiftLines(node *yaml.Node, by int) {
	node.Line += by
	for _, child := range node.Content {
		shiftLines(child, by)
	}
}

func oldBoolean(node *yaml.Node) (value, isBoolean bool) {
	if node.Style != 0 {
		return false, false
	}
	switch node.Value {
	case "y", "Y", "yes", "Yes", "YES", "on", "On", "ON":
		return true, true
	case "n", "N", "no", "No", "NO", "off", "Off", "OFF":
		return false, true
	}
	return false, false
}

// ItemLines returns the line of each item of the list at a key of the
// document, or with an empty key, of the list that the document is.
func (y *YAML) ItemLines(key string) []int {
	list := y.root
	for i := 0; key != "" && i+1 < len(y.root.Content); i += 2 {
		if y.root.Content[i].Value == key {
			list = y.root.Content[i+1]
		}
	}
	if list.Kind != yaml.SequenceNode {
		return nil
	}
	lines := make([]int, len(list.Content))
	for i, item := range list.Content {
		lines[i] = item.Line
	}
	return lines
}
