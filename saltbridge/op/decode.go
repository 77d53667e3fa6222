package op

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"saltbridge/saltbridge/scalar"
)

// decoder fills typed values from what msgpack or YAML gave.
type decoder struct {
	secrets []string
}

// unknownError is the cause for a name that was not declared.
type unknownError struct{ suggestion string }

func (e unknownError) Error() string { return "unknown" + e.suggestion }

// argumentError names the argument that a cause belongs to, as in "files[1].image".
type argumentError struct {
	where string
	cause error
}

func (e *argumentError) Error() string { return e.describe("argument") }

func (e *argumentError) describe(noun string) string {
	if unknown, ok := errors.AsType[unknownError](e.cause); ok {
		return fmt.Sprintf("unknown %s %.200q%s", noun, e.where, unknown.suggestion)
	}
	if e.where == "" {
		return e.cause.Error()
	}
	return fmt.Sprintf("%s %q: %v", noun, e.where, e.cause)
}

func (e *argumentError) Unwrap() error { return e.cause }

func at(where string, cause error) error {
	if cause == nil {
		return nil
	}
	// A Custom type that used DecodeValue knows only the end of the path.
	var inner *argumentError
	if errors.As(cause, &inner) {
		return &argumentError{where: scalar.JoinPath(where, inner.where), cause: inner.cause}
	}
	return &argumentError{where: where, cause: cause}
}

// DecodeValue reads value into what target points to, by the rules for
// arguments. Text is kept verbatim.
func DecodeValue(value, target any) error {
	var d decoder
	return d.value("", Field{Verbatim: true}, value, reflect.ValueOf(target).Elem())
}

// MapAdvice is for a map whose faulty key may hold a secret, and is not shown.
const MapAdvice = "put a space after each colon, and quote values"

func isPlainName(key string) bool {
	return !strings.ContainsFunc(key, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsNumber(r) && !strings.ContainsRune("_. -", r)
	})
}

func checkKeys(where string, raw map[string]any, fields []Field) error {
	for _, key := range slices.Sorted(maps.Keys(raw)) {
		if _, ok := findField(fields, key); ok {
			continue
		}
		suggestion := Suggest(key, namesOf(fields))
		// YAML makes a key of "password:text", and of what follows a comma in a password.
		if !isPlainName(key) {
			return at(where, fmt.Errorf("a key is not a plain name; %s", MapAdvice))
		}
		if where != "" && slices.ContainsFunc(fields, func(f Field) bool { return f.Secret }) {
			return at(where, fmt.Errorf("has a key that is not among %s (%s)%s", strings.Join(namesOf(fields), ", "), MapAdvice, suggestion))
		}
		return at(scalar.JoinPath(where, key), unknownError{suggestion})
	}
	return nil
}

func (d *decoder) members(where string, fields []Field, raw map[string]any, target reflect.Value) error {
	if err := checkKeys(where, raw, fields); err != nil {
		return err
	}
	for _, field := range fields {
		if err := d.field(scalar.JoinPath(where, field.Name), field, raw[field.Name], target.FieldByIndex(field.index)); err != nil {
			return err
		}
	}
	if checked, ok := target.Addr().Interface().(interface{ Validate() error }); ok {
		return at(where, checked.Validate())
	}
	return nil
}

func (d *decoder) field(where string, field Field, raw any, target reflect.Value) error {
	if text, ok := raw.(string); ok && !field.Verbatim && !field.Secret && strings.TrimSpace(text) == "" {
		raw = nil
	}
	if raw == nil && field.Default != "" {
		raw = field.Default
	}
	if list, isList := raw.([]any); field.Required && (raw == nil || isList && len(list) == 0) {
		return at(where, errors.New("required, but missing or empty"))
	}
	if raw == nil {
		return nil
	}
	return d.value(where, field, raw, target)
}

func (d *decoder) value(where string, field Field, raw any, target reflect.Value) error {
	t := target.Type()
	switch {
	case isCustom(t):
		return at(where, target.Addr().Interface().(Custom).DecodeArg(raw))
	case t == documentType:
		return at(where, assign(target, readDocument, raw))
	case t.Kind() == reflect.Pointer:
		target.Set(reflect.New(t.Elem()))
		return d.value(where, field, raw, target.Elem())
	case t.Kind() == reflect.Slice:
		return d.list(where, field, raw, target)
	case t.Kind() == reflect.Map, t.Kind() == reflect.Struct:
		entries, ok := raw.(map[string]any)
		// A map whose keys are all commented out is null.
		if !ok && raw != nil {
			// Not shown, since "user:password" is a likely mistake for a login.
			return at(where, fmt.Errorf("want a map%s", keysHint(t)))
		}
		if t.Kind() == reflect.Struct {
			return d.members(where, fieldsOf(t), entries, target)
		}
		return d.table(where, field, entries, target)
	}
	if err := readScalar(field, raw, target); err != nil {
		if _, isText := raw.(string); field.Secret && (!isText || t.Kind() != reflect.String) {
			err = errors.New("want text; quote it")
		}
		return at(where, err)
	}
	if field.Secret && t.Kind() == reflect.String {
		d.secrets = append(d.secrets, target.String())
	}
	return nil
}

var secondEntry = regexp.MustCompile(`,\s*(?:/|[A-Za-z_][\w./-]*=)`)

// CheckSingle refuses text that stands for a list of one but reads as several
// entries, as "/a,/b" and "A=1,B=2" do. The error does not show it.
func CheckSingle(value any) error {
	if text, ok := value.(string); ok && secondEntry.MatchString(text) {
		return errors.New("a comma in this text may begin another entry, or be part of the one; write a list")
	}
	return nil
}

func (d *decoder) list(where string, field Field, raw any, target reflect.Value) error {
	items, ok := raw.([]any)
	if !ok {
		if err := CheckSingle(raw); err != nil && !field.Verbatim {
			return at(where, err)
		}
		target.Set(reflect.MakeSlice(target.Type(), 1, 1))
		return d.value(where, field, raw, target.Index(0))
	}
	target.Set(reflect.MakeSlice(target.Type(), len(items), len(items)))
	for i, item := range items {
		if err := d.value(fmt.Sprintf("%s[%d]", where, i), field, item, target.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) table(where string, field Field, entries map[string]any, target reflect.Value) error {
	target.Set(reflect.MakeMapWithSize(target.Type(), len(entries)))
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		item := reflect.New(target.Type().Elem()).Elem()
		if entries[key] == nil && item.Kind() == reflect.String {
			// The key is not shown: it may be what followed a comma in a password.
			return at(where, errors.New("a key has no value; "+MapAdvice))
		}
		if err := d.value(scalar.JoinPath(where, key), field, entries[key], item); err != nil {
			return err
		}
		target.SetMapIndex(reflect.ValueOf(key), item)
	}
	return nil
}

func keysHint(t reflect.Type) string {
	if t.Kind() != reflect.Struct {
		return ""
	}
	return " with keys among " + strings.Join(namesOf(fieldsOf(t)), ", ")
}

func namesOf(fields []Field) []string {
	names := make([]string, len(fields))
	for i, field := range fields {
		names[i] = field.Name
	}
	return names
}
