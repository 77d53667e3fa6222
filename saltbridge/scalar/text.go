// Package scalar reads what people type and save: text, booleans, numbers,
// durations, modes, YAML and JSON. Any input may hold a secret, so only the
// readers of single values, which callers know not to be secret, quote theirs.
package scalar

import (
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Text returns the text of a file or a value, without its byte-order mark.
func Text[T string | []byte](content T) string {
	text, _, _ := transform.String(unicode.BOMOverride(transform.Nop), string(content)) // replaces what it cannot decode
	return text
}

// Trim removes what editors and templates leave around a value.
func Trim(text string) string { return strings.TrimSpace(Text(text)) }
