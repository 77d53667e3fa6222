package ready

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// fieldsOf reads a map of an object, and gives zero values for what it lacks.
type fieldsOf map[string]any

func (f fieldsOf) part(path ...string) fieldsOf {
	value, _, _ := unstructured.NestedFieldNoCopy(f, path...)
	part, _ := value.(map[string]any)
	return part
}

func (f fieldsOf) text(key string) string {
	text, _ := f[key].(string)
	return text
}

func (f fieldsOf) number(key string) int64 {
	number, _ := f[key].(int64)
	return number
}

func (f fieldsOf) list(key string) []any {
	list, _ := f[key].([]any)
	return list
}

// condition is nil unless the status has one of that type.
func (f fieldsOf) condition(name string) fieldsOf {
	for _, item := range f.list("conditions") {
		if condition, _ := item.(map[string]any); condition["type"] == name {
			return condition
		}
	}
	return nil
}

func (f fieldsOf) isTrue() bool { return f["status"] == "True" }

// describe words a condition.
func (f fieldsOf) describe() string {
	text := f.text("type") + " is " + f.text("status")
	for _, detail := range []string{f.text("reason"), f.text("message")} {
		if detail != "" {
			text += ": " + detail
		}
	}
	return text
}
