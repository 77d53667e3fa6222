package scalar

import (
	"errors"
	"fmt"
)

// The limits of structured input.
const (
	// MaxYAMLSize bounds the parser's memory, which is up to 200 times the text's size.
	MaxYAMLSize = 256 << 10
	// MaxWidth is the most entries of one map or list.
	MaxWidth = 10_000
	// MaxValues is the most values of a YAML document, with its aliases expanded.
	MaxValues = 100_000
	// MaxExpandedSize is the most text in those values.
	MaxExpandedSize = 16 * MaxYAMLSize
	// MaxDepth is how deep a YAML document may be nested.
	MaxDepth = 64
)

// ErrLimit marks input that is past one of the limits.
var ErrLimit = errors.New("past the limit")

var errTooWide = fmt.Errorf("a map or list is %w of %d entries", ErrLimit, MaxWidth)

// CheckWidth refuses a value in which a map or list has more than MaxWidth entries.
func CheckWidth(raw any) error {
	switch value := raw.(type) {
	case []any:
		if len(value) > MaxWidth {
			return errTooWide
		}
		for _, item := range value {
			if err := CheckWidth(item); err != nil {
				return err
			}
		}
	case map[string]any:
		if len(value) > MaxWidth {
			return errTooWide
		}
		for _, item := range value {
			if err := CheckWidth(item); err != nil {
				return err
			}
		}
	}
	return nil
}
