package pod

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"saltbridge/saltbridge/scalar"
)

// PullPolicies maps each spelling, in lower case, to its policy.
var PullPolicies = map[string]corev1.PullPolicy{
	"always": corev1.PullAlways, "never": corev1.PullNever, "missing": corev1.PullIfNotPresent, "ifnotpresent": corev1.PullIfNotPresent,
}

var errUnknownField = errors.New("unknown field")

// conformer reads an override as its fields' types mean it: yes is a boolean,
// and one item is a list. Its errors name the field and never the value, which
// may be a secret.
type conformer struct{ readMode modeReader }

// conform returns a value that encoding/json can decode into t.
func (c conformer) conform(value any, path string, t reflect.Type) (any, error) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	entries, isMap := value.(map[string]any)
	switch {
	case value == nil:
		return nil, nil
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()):
	case t.Kind() == reflect.Slice:
		return c.conformList(value, path, t.Elem())
	case t.Kind() == reflect.Struct && isMap:
		return c.conformStruct(entries, path, t)
	case t.Kind() == reflect.Map && isMap:
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			if err := checkFit(entries[key], joinField(path, key), t.Elem()); err != nil {
				return nil, err
			}
		}
		return entries, nil
	case isModeField(path, t):
		mode, err := c.readMode(value)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		return mode, nil
	default:
		if text, isText := value.(string); isText {
			value = readText(text, path, t)
		}
	}
	return value, checkFit(value, path, t)
}

func (c conformer) conformList(value any, path string, item reflect.Type) (any, error) {
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
	}
	conformed := make([]any, len(items))
	for i := range items {
		var err error
		if conformed[i], err = c.conform(items[i], fmt.Sprintf("%s[%d]", path, i), item); err != nil {
			return nil, err
		}
	}
	return conformed, nil
}

func (c conformer) conformStruct(entries map[string]any, path string, t reflect.Type) (any, error) {
	conformed := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		field, known := fieldType(t, key)
		if !known {
			return nil, fmt.Errorf("%w %q", errUnknownField, joinField(path, key))
		}
		var err error
		if conformed[key], err = c.conform(entries[key], joinField(path, key), field); err != nil {
			return nil, err
		}
	}
	return conformed, nil
}

// fieldType finds a field by its name in JSON, also in the structs that t inlines.
func fieldType(t reflect.Type, key string) (reflect.Type, bool) {
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && field.Anonymous {
			if found, ok := fieldType(field.Type, key); ok {
				return found, true
			}
		} else if name == key {
			return field.Type, true
		}
	}
	return nil, false
}

var plainKey = regexp.MustCompile(`^[A-Za-z0-9_./-]*`)

// joinField shows only the start of a key such as "value:password", which YAML
// makes of a pair that lacks its space.
func joinField(path, key string) string {
	if plain := plainKey.FindString(key); plain != key {
		key = plain + "…"
	}
	return strings.TrimPrefix(path+"."+key, ".")
}

func isInteger(t reflect.Type) bool { return t.Kind() == reflect.Int32 || t.Kind() == reflect.Int64 }

func isModeField(path string, t reflect.Type) bool {
	return isInteger(t) && (strings.HasSuffix(path, ".mode") || strings.HasSuffix(path, ".defaultMode"))
}

// readText takes the spellings that saltbridge's own arguments have. It returns
// any other text as it is.
func readText(text, path string, t reflect.Type) any {
	switch {
	case t.Kind() == reflect.Bool:
		if value, err := scalar.Bool(text); err == nil {
			return value
		}
	case t == reflect.TypeFor[corev1.PullPolicy]():
		if policy, ok := PullPolicies[strings.ToLower(scalar.Trim(text))]; ok {
			return policy
		}
	case t.Kind() == reflect.String && strings.HasSuffix(path, ".image"):
		return strings.TrimPrefix(scalar.Trim(text), "docker://")
	case isInteger(t):
		if number, err := scalar.Integer(text); err == nil {
			return number
		}
		if span, err := scalar.Duration(text); err == nil && span%time.Second == 0 && strings.HasSuffix(path, "Seconds") {
			return int64(span / time.Second)
		}
	}
	return text
}

// checkFit stands in for the decoder's own errors, which quote the value.
func checkFit(value any, path string, t reflect.Type) error {
	if text, err := json.Marshal(value); err == nil && json.Unmarshal(text, reflect.New(t).Interface()) == nil {
		return nil
	}
	got := scalar.KindOf(value)
	switch {
	case t == reflect.TypeFor[resource.Quantity]():
		return fmt.Errorf("%s: want a quantity such as 500m or 1Gi", path)
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()):
		return fmt.Errorf("%s: cannot read it as Kubernetes' type %s", path, t.Name())
	case t.Kind() == reflect.String:
		return fmt.Errorf("%s: want text, got %s; quote it", path, got)
	case t.Kind() == reflect.Bool:
		return fmt.Errorf("%s: want true or false, got %s", path, got)
	case isInteger(t):
		return fmt.Errorf("%s: want an integer that fits %d bits", path, t.Bits())
	}
	return fmt.Errorf("%s: want a map, got %s", path, got)
}
