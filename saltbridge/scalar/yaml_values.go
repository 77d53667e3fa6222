package scalar

import (
	"errors"
	"fmt"

	"gopkg.in/yaml.v3"
)

const (
	nullTag  = "!!null"
	mergeTag = "!!merge"
)

// Value returns the document as nil, bool, int64, float64, string, []any or
// map[string]any. Keys and dates are text.
func (y *YAML) Value() (any, error) {
	return (&valueBuilder{limits: documentLimits}).value(y.root, 1)
}

// TextValue is Value with every scalar but null kept as it was written, for a
// caller that knows each type: 1.30 stays "1.30".
func (y *YAML) TextValue() (any, error) {
	return (&valueBuilder{limits: documentLimits, allText: true}).value(y.root, 1)
}

// valueBuilder stands in for the library's decoder, whose errors quote the text
// and whose search for repeated keys takes quadratic time and memory.
type valueBuilder struct {
	limits  valueLimits
	allText bool
	// oldBooleans reads yes, no, on and off as YAML 1.1 does.
	oldBooleans  bool
	values, size int
}

type valueLimits struct{ depth, values, size int }

var documentLimits = valueLimits{depth: MaxDepth, values: MaxValues, size: MaxExpandedSize}

func (b *valueBuilder) value(node *yaml.Node, depth int) (any, error) {
	if node == nil {
		return nil, nil
	}
	if err := b.admit(node, depth); err != nil {
		return nil, fmt.Errorf("line %d: %w", node.Line, err)
	}
	switch node.Kind {
	case yaml.AliasNode:
		return b.value(node.Alias, depth+1)
	case yaml.SequenceNode:
		return b.list(node, depth)
	case yaml.MappingNode:
		return b.mapping(node, depth)
	}
	value, err := b.scalar(node)
	if err != nil {
		return nil, fmt.Errorf("line %d: %w", node.Line, err)
	}
	return value, nil
}

// admit counts a node against the limits.
func (b *valueBuilder) admit(node *yaml.Node, depth int) error {
	b.values++
	b.size += len(node.Value)
	width := len(node.Content)
	if node.Kind == yaml.MappingNode {
		width /= 2
	}
	switch {
	case width > MaxWidth:
		return errTooWide
	case depth > b.limits.depth:
		return fmt.Errorf("the nesting is %w of %d levels", ErrLimit, b.limits.depth)
	case b.values > b.limits.values || b.size > b.limits.size:
		return fmt.Errorf("the document, with its aliases, is %w of %d values or %d MiB", ErrLimit, b.limits.values, b.limits.size>>20)
	}
	return nil
}

func (b *valueBuilder) scalar(node *yaml.Node) (any, error) {
	// A password that starts with one of these marks would silently lose its first word.
	if isEmpty(node) && node.Anchor != "" {
		return nil, errors.New("a value starts with &, which YAML takes for an anchor; quote it")
	}
	if value, isBoolean := oldBoolean(node); isBoolean && b.oldBooleans {
		return value, nil
	}
	switch node.Tag {
	case nullTag:
		return nil, nil
	case "!!str", "!!timestamp", mergeTag:
		return node.Value, nil
	case "!!bool", "!!int", "!!float", "!!binary":
	default:
		return nil, errors.New("a value starts with !, which YAML takes for a tag; quote it")
	}
	if b.allText {
		return node.Value, nil
	}
	var value any
	if node.Decode(&value) != nil {
		return nil, errors.New("a value does not fit its tag")
	}
	switch number := value.(type) {
	case int:
		return int64(number), nil
	case uint64:
		return nil, errors.New("an integer is too large; quote it")
	}
	return value, nil
}

func (b *valueBuilder) list(node *yaml.Node, depth int) (any, error) {
	items := make([]any, len(node.Content))
	for i, child := range node.Content {
		var err error
		if items[i], err = b.value(child, depth+1); err != nil {
			return nil, err
		}
	}
	return items, nil
}

func (b *valueBuilder) mapping(node *yaml.Node, depth int) (any, error) {
	entries, lines := map[string]any{}, map[string]int{}
	for i := 0; i < len(node.Content); i += 2 {
		key, line := node.Content[i], node.Content[i].Line
		if key.Kind == yaml.AliasNode {
			key = key.Alias
		}
		if key.Kind != yaml.ScalarNode {
			return nil, fmt.Errorf("line %d: a key is a map or a list; quote it, or see that a template was rendered", line)
		}
		if first, repeated := lines[key.Value]; repeated {
			return nil, fmt.Errorf("line %d: the key is already defined, at line %d", line, first)
		}
		lines[key.Value] = line
		b.size += len(key.Value)
		value, err := b.value(node.Content[i+1], depth+1)
		if err != nil {
			return nil, err
		}
		if key.Tag != mergeTag {
			entries[key.Value] = value
		} else if !merge(entries, value) {
			return nil, fmt.Errorf("line %d: << takes a map or a list of maps", line)
		}
	}
	return entries, nil
}

// merge adds the keys that entries lacks, from a map or a list of maps.
func merge(entries map[string]any, from any) (ok bool) {
	sources, isList := from.([]any)
	if !isList {
		sources = []any{from}
	}
	for _, source := range sources {
		inherited, isMap := source.(map[string]any)
		if !isMap {
			return false
		}
		for key, value := range inherited {
			if _, has := entries[key]; !has {
				entries[key] = value
			}
		}
	}
	return true
}
