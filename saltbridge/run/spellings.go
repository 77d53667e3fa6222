package run

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	// shortestPart spares a log from a setting such as "1" or a line such as "}".
	shortestPart = 4
	// longestWhole is well above the size of a password or a private key. A
	// longer value, such as a script, is masked by its lines alone.
	longestWhole = 16 << 10
)

// spellings lists how programs print a value: whole, a line at a time with a
// prefix or another line ending, in quotes, and in a URL.
func spellings(value string) []string {
	value = strings.TrimSpace(value)
	if len(value) < shortestPart {
		return nil
	}
	var texts []string
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= shortestPart {
			texts = append(texts, line)
		}
	}
	if len(value) > longestWhole {
		return texts
	}
	texts = slices.Concat(texts, []string{value}, inQuotes(value), inJSON(value), inURL(value))
	// For most values, most spellings are the same.
	slices.Sort(texts)
	return slices.Compact(texts)
}

// inQuotes has the spellings of Go, Python, SQL and the shells' traces.
func inQuotes(value string) []string {
	quoted := strconv.Quote(value)
	quoted = quoted[1 : len(quoted)-1]
	single := strings.ReplaceAll(quoted, `\"`, `"`)
	texts := []string{quoted, single, strings.ReplaceAll(single, "'", `\'`)}
	for _, apostrophe := range []string{`''`, `'\''`, `'"'"'`} {
		texts = append(texts, strings.ReplaceAll(value, "'", apostrophe))
	}
	return texts
}

// inJSON has what encoders write by default. They differ in what they escape without need.
func inJSON(value string) []string {
	ascii := escapeJSON(value, func(r rune) bool { return r > '~' })
	return []string{
		escapeJSON(value, func(rune) bool { return false }),                              // JavaScript
		escapeJSON(value, func(r rune) bool { return strings.ContainsRune("<>&", r) }),   // Go, Rails
		escapeJSON(value, func(r rune) bool { return strings.ContainsRune("<>&='", r) }), // Gson
		ascii,                                // Python
		strings.ReplaceAll(ascii, "/", `\/`), // PHP
	}
}

func escapeJSON(value string, alsoEscaped func(rune) bool) string {
	const special, letters = "\"\\\b\f\n\r\t", `"\bfnrt`
	var escaped []byte
	for _, r := range value {
		switch i := strings.IndexRune(special, r); {
		case i >= 0:
			escaped = append(escaped, '\\', letters[i])
		case r < ' ' || alsoEscaped(r):
			for _, unit := range utf16.AppendRune(nil, r) {
				escaped = fmt.Appendf(escaped, `\u%04x`, unit)
			}
		default:
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return string(escaped)
}

// keptInURL lists the punctuation that each common encoder leaves as it is.
var keptInURL = []string{
	"-._~",       // RFC 3986
	"-._~/",      // Python's quote
	"-._~!'()*",  // JavaScript's encodeURIComponent
	"-._*",       // HTML forms, Java
	"-._~$&+,;=", // a password in Go's net/url
}

func inURL(value string) []string {
	var texts []string
	for _, kept := range keptInURL {
		encoded := percentEncode(value, kept)
		texts = append(texts, encoded, strings.ReplaceAll(encoded, "%20", "+"))
	}
	return texts
}

// percentEncode does without net/url, which would slow the start of each container's relay.
func percentEncode(value, kept string) string {
	kept += "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
	var encoded []byte
	for _, b := range []byte(value) {
		if strings.IndexByte(kept, b) >= 0 {
			encoded = append(encoded, b)
		} else {
			encoded = fmt.Appendf(encoded, "%%%02X", b)
		}
	}
	return string(encoded)
}

// percentDecode leaves a % as it is unless two hexadecimal digits follow.
func percentDecode(text string) string {
	parts := strings.Split(text, "%")
	decoded := []byte(parts[0])
	for _, part := range parts[1:] {
		if b, err := hex.DecodeString(part[:min(2, len(part))]); err == nil && len(b) == 1 {
			decoded = append(append(decoded, b...), part[2:]...)
		} else {
			decoded = append(append(decoded, '%'), part...)
		}
	}
	return string(decoded)
}

// passwordInURL returns the spellings of the password in a value such as
// postgres://user:password@host/db, which a program takes apart before it prints it.
func passwordInURL(value string) []string {
	_, rest, _ := strings.Cut(value, "://")
	authority, _, _ := strings.Cut(rest, "/")
	end := strings.LastIndexByte(authority, '@')
	if end < 0 {
		return nil
	}
	_, password, _ := strings.Cut(authority[:end], ":")
	return append(spellings(password), spellings(percentDecode(password))...)
}
