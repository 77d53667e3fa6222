package arg

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kballard/go-shellquote"

	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/run"
	"saltbridge/saltbridge/scalar"
)

// Command is a program and its arguments. A list is taken as it is; text
// is split by the shell's quoting rules, and nothing in it is expanded. It is
// nil when absent, and empty but not nil for an empty list.
type Command []string

func (*Command) ArgType() string { return "text or list of text" }

func (c *Command) DecodeArg(value any) error {
	var words []string
	if err := op.DecodeValue(value, &words); err != nil {
		return err
	}
	if text, ok := value.(string); ok {
		var err error
		if words, err = splitCommandText(text); err != nil {
			return err
		}
	}
	*c = append(Command{}, words...)
	return nil
}

func splitCommandText(text string) ([]string, error) {
	text = strings.ReplaceAll(scalar.Trim(text), "\r\n", "\n")
	words, err := shellquote.Split(text)
	if err != nil {
		return nil, fmt.Errorf("cannot split the text into words: %w", err)
	}
	// Passed on in a word, an operator would make half a command look like a success.
	// The text is not shown, since it may hold a password.
	if operator := shellOperator.FindString(quotedText.ReplaceAllStringFunc(text, blankOut)); operator != "" {
		return nil, fmt.Errorf("no shell reads this text, so %s would not take effect; write sh -c '…' or [sh, -c, …] to have a shell run it, "+
			"or put quotes around what is meant as plain text", describeOperator(operator))
	}
	return words, nil
}

var (
	quotedText = regexp.MustCompile(`(?s)\\.|'[^']*'|"(?:[^"\\]|\\.)*"`)
	// shellOperator finds what ends, joins, redirects or substitutes a command, or begins a comment.
	shellOperator = regexp.MustCompile("[;&|<>]+|[\n\r`]|\\$\\(|(?:^|[ \t])#(?:[ \t]|$)")
)

// blankOut leaves a plain word in the place of quoted text, and nothing of a continued line's break.
func blankOut(quoted string) string {
	if quoted == "\\\n" {
		return ""
	}
	return "x"
}

func describeOperator(operator string) string {
	if operator = strings.TrimSpace(operator); operator == "" {
		return "the line break"
	}
	return strconv.Quote(operator)
}

// Environment holds variables. Its errors never show a value, which may be
// a secret.
type Environment map[string]string

func (*Environment) ArgType() string { return "map of text, list of KEY=value, or env file's text" }

// foldedVariables matches one line with several variables, which is what YAML
// makes of an env file's lines unless they follow a |.
var foldedVariables = regexp.MustCompile(`^(?:export )?\w+=(?:[^"'\n][^\n]*)? [A-Z_][A-Z0-9_]*=[^\n]*$`)

// envFileSyntax also knows a file of one line that has lost its line break.
var envFileSyntax = regexp.MustCompile(`[\r\n]|^\x{feff}?(?:export \w+=|\w+=(?:".*"|'.*')\s*$)`)

func (e *Environment) DecodeArg(value any) (err error) {
	if text, ok := value.(string); ok && foldedVariables.MatchString(scalar.Trim(text)) {
		return errors.New("this one line seems to hold several variables; put each on a line of its own after a |, or write a map")
	}
	if text, ok := value.(string); ok && envFileSyntax.MatchString(text) {
		if *e, err = run.ParseEnvFile(text); err != nil {
			return fmt.Errorf("cannot read the text as an env file: %w", err)
		}
		return nil
	}
	if err := op.CheckSingle(value); err != nil {
		return err
	}
	*e = Environment{}
	for i, item := range ListOf(value) {
		entries, ok := item.(map[string]any)
		if text, isText := item.(string); isText {
			if looksLikeEnvFile(text) {
				return fmt.Errorf("entry %d has several lines of KEY=value; give the lines without the list, or write a map if they are one value", i+1)
			}
			var name, content string
			name, content, ok = strings.Cut(text, "=")
			entries = map[string]any{name: content}
		}
		if !ok {
			return fmt.Errorf("entry %d is neither a map nor KEY=value", i+1)
		}
		for _, name := range slices.Sorted(maps.Keys(entries)) {
			if err := e.Set(scalar.Trim(name), entries[name]); err != nil {
				return err
			}
		}
	}
	return nil
}

// looksLikeEnvFile tells several variables from one whose value has several lines.
func looksLikeEnvFile(text string) bool {
	variables, err := run.ParseEnvFile(text)
	return err == nil && len(variables) > 1 || onlyAssignments.MatchString(text)
}

var onlyAssignments = regexp.MustCompile(`^\w+=.*(?:\n\s*(?:export )?[A-Za-z_]\w*=[^=\n].*)+\s*$`)

func (e Environment) Set(name string, value any) error {
	text, isText := value.(string)
	earlier, given := e[name]
	switch {
	case name == "" || strings.ContainsAny(name, "= \t\r\n\x00"):
		return errors.New("a variable's name is empty, or holds a space or =")
	case value == nil:
		// The name is not shown: it may be what followed a comma in a password.
		return errors.New("a variable has no value; check that its pillar key is set, " + op.MapAdvice)
	case !isText:
		return fmt.Errorf("want text for %s; quote it, since YAML changes unquoted values such as 1.30, 010 and no", name)
	case strings.ContainsRune(text, 0):
		return fmt.Errorf("%s holds a NUL byte", name)
	case given && earlier != text:
		return fmt.Errorf("%s is given twice, with different values", name)
	}
	e[name] = text
	return nil
}

// Pairs lists the variables as KEY=value, sorted by name.
func (e Environment) Pairs() []string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(e)) {
		pairs = append(pairs, name+"="+e[name])
	}
	return pairs
}

// Mount is one src[:dest[:options]].
type Mount struct{ container.Mount }

func (*Mount) ArgType() string { return "src[:dest[:options]]" }

func (m *Mount) DecodeArg(value any) error {
	var text string
	err := op.DecodeValue(value, &text)
	if err == nil {
		m.Mount, err = container.ParseMount(text)
	}
	return err
}

// SortRetcodes checks success_retcodes, and orders them so that equal sets compare equal.
func SortRetcodes(codes []int) error {
	slices.Sort(codes)
	if len(codes) == 0 || codes[0] < 0 || codes[len(codes)-1] > 255 {
		return fmt.Errorf("success_retcodes: want one or more codes from 0 to 255, got %v", codes)
	}
	return nil
}
