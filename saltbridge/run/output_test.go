package run

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func outputOf(t *testing.T, text string) Output {
	t.Helper()
	path := filepath.Join(t.TempDir(), "log")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	output, err := ReadOutput(path)
	if err != nil {
		t.Fatal(err)
	}
	return output
}

func TestOutputHoldsTheEndOfTheFile(t *testing.T) {
	// The cut at TailSize falls inside a three-byte character.
	text := strings.Repeat("€", TailSize) + "\nend\n\n"
	output := outputOf(t, text)
	if !output.Truncated() || len(output.Tail) != TailSize-1 || !strings.HasSuffix(text, output.Tail) {
		t.Errorf("the tail has %d bytes and starts %.9q", len(output.Tail), output.Tail)
	}
	if got := output.LastLines(1); got != "end" {
		t.Errorf("the last line is %q", got)
	}
	if got := output.LastLines(2); len(got) > 4096 || !strings.HasPrefix(got, "€") {
		t.Errorf("the last lines have %d bytes and start %.9q", len(got), got)
	}
}

func TestOutputIsValidText(t *testing.T) {
	if output := outputOf(t, "a\xffb"); output.Tail != "a\ufffdb" || output.Truncated() {
		t.Errorf("got %+v", output)
	}
}
