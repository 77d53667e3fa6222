package definition

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/yaml"
)

const testSchema = `
required: [size, mode]
properties:
  size: {type: integer, minimum: 1}
  mode: {type: string, default: a, enum: [a, b]}
  port: {x-kubernetes-int-or-string: true}
  names: {type: array, maxItems: 2, items: {type: string, pattern: "^[a-z]+$"}}
  limits: {type: object, additionalProperties: {type: number}}
  extra: {type: object, x-kubernetes-preserve-unknown-fields: true}
`

func TestCheck(t *testing.T) {
	read := func(text string) (value map[string]any) {
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		return value
	}
	for object, want := range map[string]string{
		`{kind: W, metadata: {name: w}, size: 1, port: http, limits: {a: 1, b: 0.5}, extra: {x: [1]}, names: null}`: "<nil>",

		`{}`:                          "size is required",
		`{size: 0}`:                   "size must be at least 1",
		`{size: 1.5}`:                 "size must be of the type integer",
		`{size: 1, mode: c}`:          "mode must be one of",
		`{size: 1, names: [a, B]}`:    "names[1] must match",
		`{size: 1, names: [a, b, c]}`: "the length of names must be at most 2",
		`{size: 1, limits: {a: x}}`:   "limits.a must be of the type number",
		`{size: 1, other: 1}`:         "other is not a field",
	} {
		if got := fmt.Sprint(Schema(read(testSchema)).Check(read(object))); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s, want %s", object, got, want)
		}
	}
}
