package op

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"gopkg.in/yaml.v3"
)

// ParseText turns the value of a command-line word into a raw argument. The
// declared type decides how: text stays text, even inside a list or a map.
func (f Field) ParseText(text string) (any, error) {
	if inner, ok := unquote(text); ok {
		return inner, nil
	}
	t := f.goType
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	bracketed := strings.HasPrefix(tidy(text), "[") || strings.HasPrefix(tidy(text), "{")
	switch {
	case t == documentType:
		return text, nil
	case isCustom(t) || t.Kind() == reflect.Slice && f.Members() == nil:
		if !bracketed {
			return text, nil
		}
	case t.Kind() != reflect.Slice && t.Kind() != reflect.Map && t.Kind() != reflect.Struct:
		return text, nil
	}
	_, value, err := parseYAML(text, true)
	if err != nil {
		return nil, &Error{Code: BadArgument, Err: at(f.Name, err)}
	}
	return value, nil
}

// quotedWord is one quoted YAML scalar, and nothing more.
var quotedWord = regexp.MustCompile(`^(?:'(?:[^'\n]|'')*'|"(?:[^"\\\n]|\\.)*")$`)

// unquote takes off the quotes that salt-call needs around text such as 1.30.
func unquote(text string) (inner string, ok bool) {
	ok = quotedWord.MatchString(text) && yaml.Unmarshal([]byte(text), &inner) == nil
	return inner, ok
}

func readDocument(raw any) (Document, error) {
	if text, ok := raw.(string); ok {
		var err error
		if _, raw, err = parseYAML(text, false); err != nil || raw == nil {
			return nil, err
		}
	}
	document, ok := raw.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("want a map, got %s", describe(raw))
	}
	return document, nil
}

// parseYAML reads one YAML or JSON document into the types that the wire has.
func parseYAML(text string, scalarsAsText bool) (*yaml.Node, any, error) {
	var root, second yaml.Node
	var value any
	parser := yaml.NewDecoder(strings.NewReader(jsonAsYAML(strings.TrimPrefix(text, byteOrderMark))))
	err := parser.Decode(&root)
	if errors.Is(err, io.EOF) {
		return &root, nil, nil
	}
	if err == nil && !errors.Is(parser.Decode(&second), io.EOF) {
		err = errors.New("there is more than one document")
	}
	if err == nil {
		keepAsText(&root, scalarsAsText)
		err = root.Decode(&value)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read it as YAML or JSON: %w", err)
	}
	return &root, value, nil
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

// keepAsText retags map keys and dates, and with all set every scalar but null.
func keepAsText(node *yaml.Node, all bool) {
	if node.Kind == yaml.ScalarNode && node.Tag != "!!null" && node.Tag != "!!merge" && (all || node.Tag == "!!timestamp") {
		node.Tag = "!!str"
	}
	for i, child := range node.Content {
		keepAsText(child, all || node.Kind == yaml.MappingNode && i%2 == 0)
	}
}
