package run

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

var (
	assignment = regexp.MustCompile(`^(?:export[ \t]+)?([^\s=\x00"']+)[ \t]*=[ \t]*`)
	// A quoted value may span lines, and only a comment may follow it.
	singleQuoted = regexp.MustCompile(`^'([^']*)'[ \t]*(?:#.*)?(?:\n|$)`)
	doubleQuoted = regexp.MustCompile(`^"((?:[^"\\]|\\(?s:.))*)"[ \t]*(?:#.*)?(?:\n|$)`)
	escapes      = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\$`, `$`, `\n`, "\n")
)

// ParseEnvFile reads lines of KEY=value, with comments, quotes and "export" as
// Compose has them. Nothing is expanded, and a later line wins. Its errors name
// the line, and show nothing of it.
func ParseEnvFile(text string) (map[string]string, error) {
	text = strings.ReplaceAll(text, "\r\n", "\n")
	if strings.ContainsAny(text, "\x00\r") || !utf8.ValidString(text) {
		return nil, errors.New("it holds a NUL byte, a lone carriage return or another encoding; save it as UTF-8 text")
	}
	variables := map[string]string{}
	for rest := text; ; {
		// Files that were joined have a byte order mark where each began.
		if rest = strings.TrimLeft(rest, " \t\n\ufeff"); rest == "" {
			return variables, nil
		}
		if rest[0] == '#' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		name, value, after, err := cutVariable(rest)
		if err != nil {
			return nil, fmt.Errorf("line %d %w", 1+strings.Count(text[:len(text)-len(rest)], "\n"), err)
		}
		variables[name], rest = value, after
	}
}

func cutVariable(text string) (name, value, rest string, err error) {
	start := assignment.FindStringSubmatch(text)
	if start == nil {
		return "", "", "", errors.New("is not KEY=value; put a value of several lines in quotes")
	}
	name, text = start[1], text[len(start[0]):]
	if quoted := singleQuoted.FindStringSubmatch(text); quoted != nil {
		return name, quoted[1], text[len(quoted[0]):], nil
	}
	if quoted := doubleQuoted.FindStringSubmatch(text); quoted != nil {
		return name, escapes.Replace(quoted[1]), text[len(quoted[0]):], nil
	}
	value, rest, _ = strings.Cut(text, "\n")
	written := start[0] + value
	switch {
	case strings.HasPrefix(value, `"`), strings.HasPrefix(value, "'"):
		err = errors.New("opens a quote that does not close at the end of the value; put the whole value in quotes")
	case strings.Contains(written, " #"), strings.Contains(written, "\t#"):
		// Docker would keep the rest, and Compose would drop it.
		err = errors.New("has a # that may or may not begin a comment; put the value in quotes")
	}
	return name, strings.TrimRight(value, " \t"), rest, err
}
