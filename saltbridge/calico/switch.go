package calico

import (
	"slices"
	"strings"
)

// IsYes reads a switch in the spellings of Felix's variables and of YAML.
func IsYes(text string) bool {
	return slices.Contains([]string{"true", "t", "yes", "y", "on", "1"}, strings.ToLower(text))
}
