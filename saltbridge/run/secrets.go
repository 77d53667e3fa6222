// Package run holds what containers and pods share: the secrets that a run is
// given, and the log that it leaves.
package run

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
)

const (
	// shortestPart spares a log from a setting such as "1" or a line such as "}".
	shortestPart = 4
	// longestWhole is well above the size of a password or a private key. A
	// longer value, such as a script, is masked by its lines alone.
	longestWhole = 16 << 10
)

// Secrets are what a run is given, and what its output must not show.
type Secrets struct {
	// Environment holds variables that were named as secret.
	Environment map[string]string
	// FromFiles holds the variables of env files, which may be plain settings too.
	FromFiles map[string]string
	Stdin     string
}

// Empty reports whether there is nothing to pass on.
func (s Secrets) Empty() bool {
	return len(s.Environment) == 0 && len(s.FromFiles) == 0 && s.Stdin == ""
}

// Variables returns those of both kinds.
func (s Secrets) Variables() map[string]string {
	variables := map[string]string{}
	maps.Copy(variables, s.FromFiles)
	maps.Copy(variables, s.Environment)
	return variables
}

// Masker returns what hides the secrets. It is nil if there are none.
func (s Secrets) Masker() *Masker {
	var texts []string
	for _, value := range s.Environment {
		// A value that was named as secret is hidden however short it is.
		texts = append(texts, strings.TrimSpace(value))
	}
	for _, value := range s.Variables() {
		texts = append(texts, spellings(value)...)
	}
	return NewMasker(append(texts, spellings(s.Stdin)...))
}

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
	if len(value) <= longestWhole {
		quoted, escaped := strconv.Quote(value), percentEncode(value)
		texts = append(texts, value, quoted[1:len(quoted)-1], escaped, strings.ReplaceAll(escaped, "%20", "+"))
	}
	return texts
}

// percentEncode does without net/url, which would slow the start of each container's relay.
func percentEncode(value string) string {
	const unreserved = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~"
	var encoded []byte
	for _, b := range []byte(value) {
		if strings.IndexByte(unreserved, b) >= 0 {
			encoded = append(encoded, b)
		} else {
			encoded = fmt.Appendf(encoded, "%%%02X", b)
		}
	}
	return string(encoded)
}
