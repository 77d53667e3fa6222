package job

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"unicode/utf8"
)

// Values is a map of plain data: nil, bool, int64, float64, string, []any
// and map[string]any.
type Values map[string]any

// UnmarshalJSON keeps integers integers.
func (v *Values) UnmarshalJSON(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var values map[string]any
	if err := decoder.Decode(&values); err != nil {
		return err
	}
	if values == nil {
		values = map[string]any{}
	}
	*v = mapLeaves(values, func(leaf any) any {
		number, ok := leaf.(json.Number)
		if !ok {
			return leaf
		}
		if integer, err := number.Int64(); err == nil {
			return integer
		}
		float, _ := number.Float64() // the decoder has checked its syntax
		return float
	}).(map[string]any)
	return nil
}

// plainValues takes a map, or a struct with json tags.
func plainValues(rich any) (Values, error) {
	values := Values{}
	text, err := json.Marshal(rich)
	if err == nil {
		err = values.UnmarshalJSON(text)
	}
	if err != nil {
		return Values{}, fmt.Errorf("cannot encode the result: %w", err)
	}
	return values, nil
}

// plainChanges is plainValues for an operation that has returned, and so has
// done with its maps. It keeps those that are plain already: for a large tree,
// the trip through JSON would take a tenth of the install's time.
func plainChanges(changes map[string]any) (Values, error) {
	if len(changes) > 0 && isPlain(changes) {
		return maps.Clone(changes), nil
	}
	return plainValues(changes)
}

func isPlain(value any) bool {
	switch value := value.(type) {
	case nil, bool, int64:
		return true
	case string:
		return utf8.ValidString(value)
	case map[string]any:
		for key, item := range value {
			if !utf8.ValidString(key) || !isPlain(item) {
				return false
			}
		}
		return value != nil
	}
	return false
}

// mapLeaves returns a copy in which everything but lists and maps is replaced.
func mapLeaves(value any, replace func(any) any) any {
	switch container := value.(type) {
	case map[string]any:
		mapped := make(map[string]any, len(container))
		for key, item := range container {
			mapped[key] = mapLeaves(item, replace)
		}
		return mapped
	case []any:
		mapped := make([]any, len(container))
		for i, item := range container {
			mapped[i] = mapLeaves(item, replace)
		}
		return mapped
	}
	return replace(value)
}
