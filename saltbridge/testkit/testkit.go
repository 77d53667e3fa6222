// Package testkit holds the few helpers that the tests of several packages share.
package testkit

import (
	"os"
	"path/filepath"
	"testing"
)

// Must returns the value of a step that only prepares a test.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Check ends the test on an error.
func Check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WriteFile makes an executable file with its folders, and returns its path.
func WriteFile(t *testing.T, text string, path ...string) string {
	t.Helper()
	file := filepath.Join(path...)
	Check(t, os.MkdirAll(filepath.Dir(file), 0o700))
	Check(t, os.WriteFile(file, []byte(text), 0o700))
	return file
}
