package scalar

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Bool reads a boolean in the spellings of YAML.
func Bool(raw any) (bool, error) {
	switch strings.ToLower(word(raw)) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("want true or false, got %s", Describe(raw))
}

// Integer reads decimal digits, or a number without a fraction.
func Integer(raw any) (int64, error) {
	if number, ok := raw.(float64); ok && number == math.Trunc(number) && math.Abs(number) < 1<<53 {
		return int64(number), nil
	}
	number, err := strconv.ParseInt(word(raw), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("want an integer, got %s", Describe(raw))
	}
	return number, nil
}

// Number reads a finite number.
func Number(raw any) (float64, error) {
	number, err := strconv.ParseFloat(word(raw), 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return 0, fmt.Errorf("want a number, got %s", Describe(raw))
	}
	return number, nil
}

// longestDuration keeps every deadline far from overflow.
const longestDuration = 366 * 24 * time.Hour

// Duration reads a number of seconds, or text such as "1h30m".
func Duration(raw any) (time.Duration, error) {
	seconds, err := Number(raw)
	if text, ok := raw.(string); ok && err != nil {
		var duration time.Duration
		duration, err = time.ParseDuration(strings.Join(strings.Fields(Text(text)), ""))
		seconds = duration.Seconds()
	}
	if err != nil || seconds < 0 || seconds > longestDuration.Seconds() {
		return 0, fmt.Errorf("want seconds or a duration such as 5m, up to a year, got %s", Describe(raw))
	}
	return time.Duration(math.Round(seconds * float64(time.Second))), nil
}

// FormatDuration writes a duration as one would type it: "5m", not "5m0s".
func FormatDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// Mode reads a file's permission bits. It takes a number's decimal digits as
// octal, because Salt delivers both 0751 and 751 as the integer 751.
func Mode(raw any) (uint32, error) {
	bits, err := strconv.ParseUint(strings.TrimPrefix(word(raw), "0o"), 8, 12)
	if err != nil {
		return 0, fmt.Errorf("want octal digits such as '0755', got %s", Describe(raw))
	}
	return uint32(bits), nil
}

// Describe shows a value that is no secret, for an error.
func Describe(raw any) string {
	switch value := raw.(type) {
	case bool:
		return fmt.Sprintf("the boolean %v", value)
	case string:
		return fmt.Sprintf("%.80q", value)
	case nil, []any, map[string]any:
		return KindOf(raw)
	}
	return fmt.Sprintf("the number %v", raw)
}

// KindOf says what a value is without showing it.
func KindOf(raw any) string {
	switch raw.(type) {
	case nil:
		return "null"
	case bool:
		return "a boolean"
	case string:
		return "text"
	case []any:
		return "a list"
	case map[string]any:
		return "a map"
	}
	return "a number"
}

func word(raw any) string { return Trim(fmt.Sprint(raw)) }
