package hook

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	plainWordPattern    = regexp.MustCompile(`^[A-Za-z0-9_./=:,+@-]+$`)
	variableNamePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

	wordEscapes  = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%", "$", "$$", "\n", `\n`, "\t", `\t`)
	valueEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "`", "\\`", "$", `\$`)
)

// carriable reports whether systemd can pass the text on, and show it on D-Bus.
func carriable(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool {
		return r == 0 || unicode.Is(unicode.Noncharacter_Code_Point, r)
	})
}

// quoteCommand writes a value for ExecStart that gives the program exactly
// these words.
func quoteCommand(words []string) (string, error) {
	if len(words) == 0 || words[0] == "" {
		return "", errors.New("the command is empty")
	}
	// In the program's place these are syntax, even in quotes.
	if program := words[0]; program == ";" || strings.ContainsAny(program[:1], "-@:+!|") || strings.ContainsAny(program, `$"'\`) {
		return "", fmt.Errorf("systemd cannot run a program named %q", program)
	}
	quoted := make([]string, len(words))
	for i, word := range words {
		if !carriable(word) {
			return "", fmt.Errorf("word %d of the command is not UTF-8 text", i+1)
		}
		quoted[i] = quoteWord(word)
	}
	return strings.Join(quoted, " "), nil
}

func quoteWord(word string) string {
	if plainWordPattern.MatchString(word) {
		return word
	}
	var quoted strings.Builder
	for _, r := range wordEscapes.Replace(word) {
		if r < ' ' || r == unicode.MaxASCII {
			fmt.Fprintf(&quoted, `\x%02x`, r)
		} else {
			quoted.WriteRune(r)
		}
	}
	return `"` + quoted.String() + `"`
}

// environmentFile writes the text of an EnvironmentFile. Its errors show no value.
func environmentFile(variables map[string]string) (string, error) {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if !variableNamePattern.MatchString(name) {
			which := fmt.Sprintf("the variable %q", name)
			if variables[name] == "" {
				// In YAML, a comma in a password makes a name of what follows.
				which = "a variable without a value"
			}
			return "", fmt.Errorf("systemd would drop %s, since a name has only letters, digits and _", which)
		}
		if !carriable(variables[name]) {
			return "", fmt.Errorf("the variable %s is not UTF-8 text", name)
		}
		fmt.Fprintf(&text, "%s=\"%s\"\n", name, valueEscapes.Replace(variables[name]))
	}
	return text.String(), nil
}
