package job

import (
	"bytes"
	"encoding/json"
	"fmt"

	"saltbridge/saltbridge/op"
)

// Outcome is a job's answer, as callers and the history get it.
type Outcome struct {
	// Result is nil for a dry run that would change something.
	Result   *bool    `json:"result"`
	Changes  Values   `json:"changes"`
	Comment  string   `json:"comment"`
	Data     Values   `json:"data"`
	Code     op.Code  `json:"code,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Failure is the outcome of a call that did nothing.
func Failure(err error) Outcome {
	return Outcome{Result: new(false), Changes: Values{}, Comment: err.Error(), Data: op.DetailsOf(err), Code: op.CodeOf(err)}
}

// Failed reports whether Result is false.
func (o Outcome) Failed() bool { return o.Result != nil && !*o.Result }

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
	mapLeaves(values, func(leaf any) any {
		number, ok := leaf.(json.Number)
		if !ok {
			return leaf
		}
		if integer, err := number.Int64(); err == nil {
			return integer
		}
		float, _ := number.Float64() // the decoder has checked its syntax
		return float
	})
	*v = values
	return nil
}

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

// mapLeaves replaces, in place, everything that is not a list or a map.
func mapLeaves(value any, replace func(any) any) any {
	switch container := value.(type) {
	case map[string]any:
		for key, item := range container {
			container[key] = mapLeaves(item, replace)
		}
	case []any:
		for i, item := range container {
			container[i] = mapLeaves(item, replace)
		}
	default:
		return replace(value)
	}
	return value
}
