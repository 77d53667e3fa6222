// Package globs matches include and exclude patterns, and finds those that do
// not say what their writer meant. An exclude that matches nothing is no error
// in itself, so a slip in one would install the very files that it names.
package globs

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Check refuses a glob that is wrong whatever the image holds.
func Check(glob string) error {
	switch {
	case strings.HasPrefix(glob, "!"):
		return fmt.Errorf(`a glob cannot be negated, as in %q; use include and exclude together, or write \! for a name that begins so`, glob)
	case slices.Contains(Elements(glob), ".."):
		return fmt.Errorf(`the glob %q can match nothing, since it has ".."; write the path as it is below source`, glob)
	}
	return nil
}

// CheckSingle refuses text that stands for a list of one, but reads as several.
func CheckSingle(text string) error {
	if parts := split(text, ","); len(parts) > 1 {
		return fmt.Errorf(`%q would be one name with a comma in it; write the list %s, or \, for such a name`, text, asList(parts))
	}
	return nil
}

// BelowSource respells each glob that is a whole path in the image, so that it
// starts below the source that it begins with.
func BelowSource(globs, sources []string) []string {
	respelled := slices.Clone(globs)
	for i, glob := range globs {
		if !path.IsAbs(glob) {
			continue
		}
		names := Elements(glob)
		for _, source := range sources {
			prefix := Elements(source)
			if len(prefix) == 0 || len(prefix) > len(names) || !slices.Equal(prefix, names[:len(prefix)]) {
				continue
			}
			respelled[i] = "/" + path.Join(names[len(prefix):]...)
			if len(prefix) == len(names) {
				respelled[i] = "**"
			}
			break
		}
	}
	return respelled
}

// split cuts at each separator that is not escaped, or inside braces or brackets.
func split(text, separators string) []string {
	var parts []string
	start, depth := 0, 0
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth = max(0, depth-1)
		case depth == 0 && strings.IndexByte(separators, c) >= 0:
			parts, start = append(parts, text[start:i]), i+1
		}
	}
	return append(parts, text[start:])
}

// asList writes parts as YAML.
func asList(parts []string) string {
	var items []string
	for _, part := range parts {
		switch part = strings.TrimSpace(part); {
		case strings.ContainsAny(part, `*?[]{},\'"#:&!|>%@`):
			items = append(items, "'"+strings.ReplaceAll(part, "'", "''")+"'")
		case part != "":
			items = append(items, part)
		}
	}
	return "[" + strings.Join(items, ", ") + "]"
}
