package op

import (
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"

	"saltbridge/saltbridge/scalar"
)

func assign[T any](target reflect.Value, read func(any) (T, error), raw any) error {
	value, err := read(raw)
	if err == nil {
		target.Set(reflect.ValueOf(value).Convert(target.Type()))
	}
	return err
}

func readScalar(field Field, raw any, target reflect.Value) error {
	switch t := target.Type(); {
	case t == durationType:
		return assign(target, scalar.Duration, raw)
	case t == modeType:
		return assign(target, scalar.Mode, raw)
	case t.Kind() == reflect.String:
		return assign(target, field.readText, raw)
	case t.Kind() == reflect.Bool:
		return assign(target, scalar.Bool, raw)
	case t.Kind() == reflect.Float64:
		return assign(target, scalar.Number, raw)
	}
	number, err := scalar.Integer(raw)
	if err == nil && target.OverflowInt(number) {
		err = fmt.Errorf("%d is out of range", number)
	}
	if err == nil {
		target.SetInt(number)
	}
	return err
}

func (f Field) readText(raw any) (string, error) {
	text, ok := raw.(string)
	if !ok {
		switch raw.(type) {
		case []any, map[string]any, nil:
			return "", fmt.Errorf("want text, got %s", scalar.Describe(raw))
		}
		return "", fmt.Errorf("want text, got %s; quote it, since YAML changes unquoted values such as 1.30, 010 and no", scalar.Describe(raw))
	}
	if strings.ContainsRune(text, 0) {
		return "", errors.New("must not hold a NUL byte")
	}
	if f.Verbatim || f.Secret {
		return text, nil
	}
	text = scalar.Trim(text)
	switch {
	case text == "":
		return "", errors.New("must not be empty")
	case f.Path && IsContent(text):
		return "", errors.New("want an absolute path, got what looks like a file's content or a template")
	case f.Path && !filepath.IsAbs(text):
		return "", fmt.Errorf("want an absolute path, got %q", text)
	case f.Path:
		return filepath.Clean(text), nil
	case f.spellings == nil:
		return text, nil
	}
	if choice, ok := f.spellings[strings.ToLower(text)]; ok {
		return choice, nil
	}
	return "", fmt.Errorf("want one of %s, got %q%s", strings.Join(f.Choices, ", "), text, Suggest(text, f.Choices))
}

var fileContent = regexp.MustCompile(`[\n{]|^(export )?\w+=`)

// IsContent reports whether text that was given as a path may be the content of
// a file with secrets, such as a kubeconfig or an env file.
func IsContent(text string) bool { return !filepath.IsAbs(text) && fileContent.MatchString(text) }
