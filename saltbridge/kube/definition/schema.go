package definition

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"unicode/utf8"

	"saltbridge/saltbridge/scalar"
)

// Schema is the OpenAPI schema of a custom kind, or of one of its fields.
type Schema map[string]any

func (s Schema) part(key string) Schema {
	part, _ := s[key].(map[string]any)
	return part
}

// Property is nil for a field that the schema does not declare.
func (s Schema) Property(name string) Schema { return s.part("properties").part(name) }

// Check finds faults in an object before the server has the schema: unknown and
// missing fields, wrong types, and values outside their choices, bounds or
// pattern. Formats and CEL rules are left to the server.
func (s Schema) Check(object map[string]any) error { return s.checkFields("", object, true) }

func (s Schema) check(path string, value any) error {
	if value == nil || s == nil {
		return nil
	}
	if wanted, typed := s["type"].(string); typed && !hasType(value, wanted) {
		return fmt.Errorf("%s must be of the type %s, and is %s", path, wanted, scalar.KindOf(value))
	}
	isValue := func(choice any) bool { return reflect.DeepEqual(choice, value) }
	if choices, limited := s["enum"].([]any); limited && !slices.ContainsFunc(choices, isValue) {
		return fmt.Errorf("%s must be one of %v", path, choices)
	}
	switch value := value.(type) {
	case map[string]any:
		return s.checkFields(path, value, s["x-kubernetes-embedded-resource"] == true)
	case []any:
		for i, item := range value {
			if err := s.part("items").check(fmt.Sprintf("%s[%d]", path, i), item); err != nil {
				return err
			}
		}
		return s.checkBounds("the length of "+path, float64(len(value)), "minItems", "maxItems")
	case string:
		pattern, _ := s["pattern"].(string)
		if matches, err := regexp.MatchString(pattern, value); err == nil && !matches {
			return fmt.Errorf("%s must match %s", path, pattern)
		}
		return s.checkBounds("the length of "+path, float64(utf8.RuneCountInString(value)), "minLength", "maxLength")
	}
	if number, isNumber := numberOf(value); isNumber {
		return s.checkBounds(path, number, "minimum", "maximum")
	}
	return nil
}

func (s Schema) checkFields(path string, fields map[string]any, isResource bool) error {
	required, _ := s["required"].([]any)
	for _, name := range required {
		name := fmt.Sprint(name)
		if _, given := fields[name]; !given && s.Property(name)["default"] == nil {
			return fmt.Errorf("%s is required", scalar.JoinPath(path, name))
		}
	}
	takesAny := s["x-kubernetes-preserve-unknown-fields"] == true || s["additionalProperties"] != nil
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if isResource && (name == "apiVersion" || name == "kind" || name == "metadata") {
			continue
		}
		property := s.Property(name)
		if property == nil && !takesAny {
			return fmt.Errorf("%s is not a field that its definition declares", scalar.JoinPath(path, name))
		}
		if property == nil {
			property = s.part("additionalProperties")
		}
		if err := property.check(scalar.JoinPath(path, name), fields[name]); err != nil {
			return err
		}
	}
	return nil
}

func (s Schema) checkBounds(what string, number float64, lowKey, highKey string) error {
	if low, bounded := numberOf(s[lowKey]); bounded && number < low {
		return fmt.Errorf("%s must be at least %v", what, s[lowKey])
	}
	if high, bounded := numberOf(s[highKey]); bounded && number > high {
		return fmt.Errorf("%s must be at most %v", what, s[highKey])
	}
	return nil
}

func numberOf(value any) (float64, bool) {
	if integer, isInteger := value.(int64); isInteger {
		return float64(integer), true
	}
	number, isNumber := value.(float64)
	return number, isNumber
}

func hasType(value any, name string) bool {
	switch value.(type) {
	case map[string]any:
		return name == "object"
	case []any:
		return name == "array"
	case string:
		return name == "string"
	case bool:
		return name == "boolean"
	case int64:
		return name == "integer" || name == "number"
	}
	return name == "number"
}
