package op

import (
	"fmt"
	"reflect"
	"strings"

	"saltbridge/saltbridge/scalar"
)

// TypedText marks a Custom type that parses a command-line word itself, because
// its numbers and booleans must keep their types.
type TypedText interface{ ParsesText() }

// ParseText turns the value of a command-line word into a raw argument. The
// declared type decides how: text stays text, even inside a list or a map.
func (f Field) ParseText(text string) (any, error) {
	if inner, ok := scalar.Unquote(text); ok {
		return inner, nil
	}
	t := f.goType
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	bracketed := strings.HasPrefix(scalar.Trim(text), "[") || strings.HasPrefix(scalar.Trim(text), "{")
	switch {
	case t == documentType, reflect.PointerTo(t).Implements(reflect.TypeFor[TypedText]()):
		return text, nil
	case isCustom(t) || t.Kind() == reflect.Slice && f.Members() == nil:
		if !bracketed {
			return text, nil
		}
	case t.Kind() != reflect.Slice && t.Kind() != reflect.Map && t.Kind() != reflect.Struct:
		return text, nil
	}
	var value any
	document, err := scalar.ParseYAML(text)
	if err == nil {
		value, err = document.TextValue()
	}
	if err != nil {
		return nil, refusal(at(f.Name, err))
	}
	return value, nil
}

func readDocument(raw any) (Document, error) {
	if text, ok := raw.(string); ok {
		parsed, err := scalar.ParseYAML(text)
		if err != nil {
			return nil, err
		}
		if raw, err = parsed.Value(); err != nil || raw == nil {
			return nil, err
		}
	}
	document, ok := raw.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("want a map, got %s", scalar.KindOf(raw))
	}
	return document, nil
}
