package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

	"saltbridge/saltbridge/op"
)

var keyword = regexp.MustCompile(`^([A-Za-z_][A-Za-z0-9_-]*)=`)

// parseWords reads "[NAME] [key=value ...]". As under salt-call, test=True and
// bg=True stand for their flags.
func parseWords(operation *op.Operation, words []string, flags *callFlags) (map[string]any, error) {
	args := map[string]any{}
	switches := map[string]*bool{"test": &flags.test, "bg": &flags.async}
	// A faulty word is not shown, since it may be a password or a piece of one.
	for i, word := range words {
		if !utf8.ValidString(word) {
			return nil, fmt.Errorf("word %d after %s is not UTF-8", i+1, operation.Function)
		}
		key, text := "name", word
		if match := keyword.FindStringSubmatch(word); match != nil {
			key, text = match[1], word[len(match[0]):]
		} else if _, takesName := operation.Field(key); !takesName || args[key] != nil {
			return nil, fmt.Errorf("word %d after %s is not written key=value; quote a value that holds spaces", i+1, operation.Function)
		}
		if _, twice := args[key]; twice {
			return nil, fmt.Errorf("argument %q is given twice; a list is written %s=[a, b]", key, key)
		}
		if flag := switches[key]; flag != nil {
			var on bool
			if err := op.DecodeValue(text, &on); err != nil {
				return nil, fmt.Errorf("argument %q: %w", key, err)
			}
			*flag = *flag || on
			continue
		}
		field, known := operation.Field(key)
		if !known {
			args[key] = text // for the daemon to judge, which may be newer
			continue
		}
		value, err := field.ParseText(text)
		if err != nil {
			return nil, err
		}
		args[key] = withAbsolutePaths(field, value)
	}
	return args, nil
}

// withAbsolutePaths resolves relative paths here, since the daemon's working directory
// is not the user's.
func withAbsolutePaths(field op.Field, value any) any {
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			value[i] = withAbsolutePaths(field, item)
		}
	case map[string]any:
		for _, member := range field.Members() {
			if item, ok := value[member.Name]; ok {
				value[member.Name] = withAbsolutePaths(member, item)
			}
		}
	case string:
		if isHostPath(field) {
			return absolute(value)
		}
		if _, err := os.Stat(value); field.Location && err == nil {
			return absolute(value)
		}
		if scheme, path, _ := strings.Cut(value, ":"); field.Image && (scheme == "oci" || scheme == "oci-archive" || scheme == "docker-archive") {
			return scheme + ":" + absolute(path)
		}
	}
	return value
}

func absolute(path string) string {
	if trimmed := strings.TrimSpace(path); trimmed != "" && !filepath.IsAbs(trimmed) && !op.IsContent(trimmed) {
		if dir, err := os.Getwd(); err == nil {
			if _, last := filepath.Split(trimmed); last == "" || last == "." || last == ".." {
				// A destination that ends so is a directory.
				return filepath.Join(dir, trimmed) + "/"
			}
			return filepath.Join(dir, trimmed)
		}
	}
	return path
}

func isHostPath(field op.Field) bool { return field.Path && !field.Inside }
