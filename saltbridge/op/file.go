package op

import (
	"errors"
	"fmt"
	"reflect"

	"saltbridge/saltbridge/scalar"
)

// DecodeFile reads YAML text into a struct that is tagged like arguments, so
// that a file is as strict and as forgiving as a call. Errors name the line.
func DecodeFile(text string, target any) error {
	document, err := scalar.ParseYAML(text)
	if err != nil {
		return err
	}
	value, err := document.TextValue()
	if err != nil {
		return err
	}
	err = DecodeValue(value, target)
	var bad *argumentError
	if !errors.As(err, &bad) {
		return err
	}
	if line := document.Line(bad.where); line > 0 {
		return fmt.Errorf("line %d: %s", line, bad.describe("key"))
	}
	return errors.New(bad.describe("key"))
}

// FieldsOf lists the keys of a tagged struct.
func FieldsOf[T any]() []Field { return fieldsOf(reflect.TypeFor[T]()) }
