// Package run holds what containers and pods share: the secrets that a run is
// given, and the log that it leaves.
package run

import (
	"maps"
	"strings"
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
		texts = append(texts, passwordInURL(value)...)
	}
	return NewMasker(append(texts, spellings(s.Stdin)...))
}
