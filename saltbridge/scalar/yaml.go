package scalar

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"gopkg.in/yaml.v3"
)

// YAML is one parsed YAML or JSON document. No error of it quotes any part of
// the text, not even a key: a comma in a password makes a key of what follows.
type YAML struct {
	// root is nil for text that holds only comments and empty documents.
	root *yaml.Node
}

// ParseYAML reads text that holds at most one document. Empty documents, as a
// "---" before or after leaves, do not count.
func ParseYAML(text string) (*YAML, error) {
	if len(text) > MaxYAMLSize {
		return nil, fmt.Errorf("the text is %w of %d KiB", ErrLimit, MaxYAMLSize>>10)
	}
	parser := yaml.NewDecoder(strings.NewReader(jsonAsYAML(Text(text))))
	var parsed YAML
	for {
		var document yaml.Node
		err := parser.Decode(&document)
		if errors.Is(err, io.EOF) {
			return &parsed, nil
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read it as YAML or JSON: %s", syntaxFault(err))
		}
		root := document.Content[0]
		if isEmpty(root) && root.Anchor == "" {
			continue
		}
		if parsed.root != nil {
			return nil, fmt.Errorf("line %d: there is more than one document; join them, or remove one", root.Line)
		}
		parsed.root = root
	}
}

func isEmpty(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.Value == "" && node.Tag == nullTag
}

// syntaxAdvice maps a part of the parser's message to our own words for it.
var syntaxAdvice = [][2]string{
	{"unknown anchor", "a value starts with *, which YAML takes for an alias; quote it"},
	{"tab character", "it is indented with a tab; use spaces"},
	{"cannot start any token", "a line is indented with a tab, or a value starts with @, % or a backquote and needs quotes"},
	{"mapping values are not allowed", "a value holds a colon and needs quotes, or the line is indented too far"},
	{"expected ',' or", "a bracket is not closed, or a value in brackets needs quotes"},
	{"expected node content", "a bracket is not closed, or a value in brackets needs quotes"},
	{"unexpected end of stream", "a quote is not closed"},
	{"escape", "a backslash in double quotes begins an escape; use single quotes"},
	{"UTF-8", "it is not UTF-8"},
	{"control characters", "it holds a control character"},
	{"max depth", "it is nested too deep"},
}

var syntaxLine = regexp.MustCompile(`^yaml: (line \d+): `)

// syntaxFault keeps only the line number of the parser's message.
func syntaxFault(err error) string {
	fault := "check the indentation, and quote values that hold punctuation"
	for _, advice := range syntaxAdvice {
		if strings.Contains(err.Error(), advice[0]) {
			fault = advice[1]
			break
		}
	}
	if match := syntaxLine.FindStringSubmatch(err.Error()); match != nil {
		return match[1] + ": " + fault
	}
	return fault
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// jsonAsYAML respells what only JSON allows: tabs, "\/" and surrogate pairs.
// Lines keep their numbers, and other text stays as it is.
func jsonAsYAML(text string) string {
	if !utf8.ValidString(text) || !json.Valid([]byte(text)) {
		return text
	}
	return jsonString.ReplaceAllStringFunc(strings.ReplaceAll(text, "\t", " "), func(literal string) string {
		var content string
		_ = json.Unmarshal([]byte(literal), &content) // It is part of valid JSON.
		return strconv.Quote(content)
	})
}

// Line returns the line of the key or item at a path such as "files[1].image",
// or 0 if there is none.
func (y *YAML) Line(path string) int {
	if y.root == nil {
		return 0
	}
	return lineOf(y.root, "", path)
}

func lineOf(node *yaml.Node, here, wanted string) int {
	for i, child := range node.Content {
		path, line := fmt.Sprintf("%s[%d]", here, i), child.Line
		if node.Kind == yaml.MappingNode {
			if i%2 == 0 {
				continue
			}
			key := node.Content[i-1]
			path, line = JoinPath(here, key.Value), key.Line
		}
		if path == wanted {
			return line
		}
		if !strings.HasPrefix(wanted, path) {
			continue
		}
		if line := lineOf(child, path, wanted); line > 0 {
			return line
		}
	}
	return 0
}

// JoinPath adds a key, or an index in brackets, to a path into a document.
func JoinPath(path, next string) string {
	if path == "" || next == "" || strings.HasPrefix(next, "[") {
		return path + next
	}
	return path + "." + next
}

// quotedWord is one quoted YAML scalar, and nothing more.
var quotedWord = regexp.MustCompile(`^(?:'(?:[^'\n]|'')*'|"(?:[^"\\\n]|\\.)*")$`)

// Unquote takes off the quotes that salt-call needs around text such as 1.30.
func Unquote(text string) (inner string, ok bool) {
	ok = quotedWord.MatchString(text) && yaml.Unmarshal([]byte(text), &inner) == nil
	return inner, ok
}
