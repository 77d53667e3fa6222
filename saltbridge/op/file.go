package op

import (
	"errors"
	"fmt"
	"reflect"

	"gopkg.in/yaml.v3"
)

// DecodeFile reads YAML text into a struct that is tagged like arguments, so
// that a file is as strict and as forgiving as a call. Errors name the line.
func DecodeFile(text string, target any) error {
	root, value, err := parseYAML(text, true)
	if err != nil {
		return err
	}
	if value == nil {
		value = map[string]any{}
	}
	err = DecodeValue(value, target)
	var bad *argumentError
	if !errors.As(err, &bad) {
		return err
	}
	if line := lineOf(root, "", bad.where); bad.where != "" && line > 0 {
		return fmt.Errorf("line %d: %s", line, bad.describe("key"))
	}
	return errors.New(bad.describe("key"))
}

// FieldsOf lists the keys of a tagged struct.
func FieldsOf[T any]() []Field { return fieldsOf(reflect.TypeFor[T]()) }

func lineOf(node *yaml.Node, here, wanted string) int {
	for i, child := range node.Content {
		path, line := here, child.Line
		switch {
		case node.Kind == yaml.SequenceNode:
			path = fmt.Sprintf("%s[%d]", here, i)
		case node.Kind == yaml.MappingNode && i%2 == 0:
			continue
		case node.Kind == yaml.MappingNode:
			key := node.Content[i-1]
			path, line = joinPath(here, key.Value), key.Line
		}
		if path == wanted {
			return line
		}
		if line := lineOf(child, path, wanted); line > 0 {
			return line
		}
	}
	return 0
}
