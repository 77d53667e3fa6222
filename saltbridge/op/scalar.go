package op

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"time"
)

const byteOrderMark = "\ufeff"

// tidy removes what editors and templates leave around a value.
func tidy(text string) string {
	return strings.TrimSpace(strings.TrimPrefix(text, byteOrderMark))
}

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
		return assign(target, readDuration, raw)
	case t == modeType:
		return assign(target, readMode, raw)
	case t.Kind() == reflect.String:
		return assign(target, field.readText, raw)
	case t.Kind() == reflect.Bool:
		return assign(target, readBool, raw)
	case t.Kind() == reflect.Float64:
		return assign(target, readNumber, raw)
	}
	number, err := readInteger(raw)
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
			return "", fmt.Errorf("want text, got %s", describe(raw))
		}
		return "", fmt.Errorf("want text, got %s; quote it, since YAML changes unquoted values such as 1.30, 010 and no", describe(raw))
	}
	if strings.ContainsRune(text, 0) {
		return "", errors.New("must not hold a NUL byte")
	}
	if f.Verbatim || f.Secret {
		return text, nil
	}
	text = tidy(text)
	switch {
	case text == "":
		return "", errors.New("must not be empty")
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
	return "", fmt.Errorf("want one of %s, got %q%s", strings.Join(f.Choices, ", "), text, suggest(text, f.Choices))
}

func readBool(raw any) (bool, error) {
	switch strings.ToLower(tidy(fmt.Sprint(raw))) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("want true or false, got %s", describe(raw))
}

func readInteger(raw any) (int64, error) {
	if number, ok := raw.(float64); ok && number == math.Trunc(number) && math.Abs(number) < 1<<53 {
		return int64(number), nil
	}
	number, err := strconv.ParseInt(tidy(fmt.Sprint(raw)), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("want an integer, got %s", describe(raw))
	}
	return number, nil
}

func readNumber(raw any) (float64, error) {
	number, err := strconv.ParseFloat(tidy(fmt.Sprint(raw)), 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return 0, fmt.Errorf("want a number, got %s", describe(raw))
	}
	return number, nil
}

// longestDuration keeps every deadline far from overflow.
const longestDuration = 366 * 24 * time.Hour

func readDuration(raw any) (time.Duration, error) {
	seconds, err := readNumber(raw)
	if text, ok := raw.(string); ok && err != nil {
		var duration time.Duration
		duration, err = time.ParseDuration(strings.Join(strings.Fields(tidy(text)), ""))
		seconds = duration.Seconds()
	}
	if err != nil || seconds < 0 || seconds > longestDuration.Seconds() {
		return 0, fmt.Errorf("want seconds or a duration such as 5m, up to a year, got %s", describe(raw))
	}
	return time.Duration(math.Round(seconds * float64(time.Second))), nil
}

// readMode takes a number's decimal digits as octal, because Salt delivers
// both 0751 and 751 as the integer 751.
func readMode(raw any) (Mode, error) {
	bits, err := strconv.ParseUint(strings.TrimPrefix(tidy(fmt.Sprint(raw)), "0o"), 8, 12)
	if err != nil {
		return 0, fmt.Errorf("want octal digits such as '0755', got %s", describe(raw))
	}
	return Mode(bits), nil
}

func describe(raw any) string {
	switch value := raw.(type) {
	case nil:
		return "null"
	case bool:
		return fmt.Sprintf("the boolean %v", value)
	case string:
		return fmt.Sprintf("%.80q", value)
	case []any:
		return "a list"
	case map[string]any:
		return "a map"
	}
	return fmt.Sprintf("the number %v", raw)
}
